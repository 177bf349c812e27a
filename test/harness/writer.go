package harness

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/metadata"
)

const writeTimeout = 3 * time.Second

// Writer makes ConfigMaps through the API at a steady rate, and remembers which
// were acknowledged.
type Writer struct {
	kube      atomic.Pointer[Kube]
	namespace string

	mu     sync.Mutex
	acked  []string
	last   time.Time
	period Period
}

// Period is how writing went since the last call of Lap.
type Period struct {
	Acked, Failed int
	// Gap is the longest time without an acknowledgement.
	Gap time.Duration
}

func (p Period) String() string {
	return fmt.Sprintf("%d writes acknowledged, %d failed, longest gap %.1f s", p.Acked, p.Failed, p.Gap.Seconds())
}

// StartWriter starts a write at every interval until the test ends, whether or
// not earlier ones have returned.
func (m *Model) StartWriter(t *testing.T, interval time.Duration) *Writer {
	t.Helper()
	w := new(Writer)
	w.Use(m.Kube(t))
	namespace, err := w.kube.Load().CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "writes-"}}, metav1.CreateOptions{})
	Must(t, err)
	w.namespace, w.last = namespace.Name, time.Now()
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() {
		tick := time.NewTicker(interval)
		defer tick.Stop()
		for i := 0; ; i++ {
			select {
			case <-t.Context().Done():
				return
			case <-tick.C:
				wg.Go(func() { w.write(t.Context(), fmt.Sprint("w", i)) })
			}
		}
	})
	return w
}

// Use has the later writes go through another client.
func (w *Writer) Use(kube *Kube) { w.kube.Store(kube) }

func (w *Writer) write(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err := w.kube.Load().CoreV1().ConfigMaps(w.namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.period.Failed++
		return
	}
	w.period.Acked++
	w.period.Gap = max(w.period.Gap, time.Since(w.last))
	w.acked, w.last = append(w.acked, name), time.Now()
}

// Lap waits for a run of fresh writes to succeed, checks that no acknowledged
// write was ever lost, and starts a new period.
func (w *Writer) Lap(t *testing.T) Period {
	t.Helper()
	snapshot := func() (Period, []string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		return w.period, w.acked
	}
	start, _ := snapshot()
	Eventually(t, func() error {
		now, _ := snapshot()
		if now.Failed > start.Failed {
			start = now
		}
		if now.Acked < start.Acked+10 {
			return fmt.Errorf("writes do not flow: %s", now)
		}
		return nil
	})
	_, acked := snapshot()
	client, err := metadata.NewForConfig(w.kube.Load().Config)
	Must(t, err)
	var list *metav1.PartialObjectMetadataList
	Eventually(t, func() (err error) {
		list, err = client.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(w.namespace).List(t.Context(), metav1.ListOptions{})
		return err
	})
	stored := map[string]bool{}
	for _, item := range list.Items {
		stored[item.Name] = true
	}
	for _, name := range acked {
		if !stored[name] {
			t.Fatalf("write %s was acknowledged, and is lost", name)
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	period := w.period
	w.period = Period{}
	return period
}
