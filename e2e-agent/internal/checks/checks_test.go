package checks

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
)

func (c *cluster) check(ctx context.Context) Report { return newRun(c.config, c, nil, c).all(ctx) }

func TestHealthyClusterPasses(t *testing.T) {
	for _, size := range []int{1, 3, 20} {
		synctest.Test(t, func(t *testing.T) {
			c := newCluster(t, size)
			report := c.check(t.Context())
			if passed, _, skipped := report.Counts(); report.Err() != nil || passed != 14 || skipped != storageCheckCount {
				t.Errorf("%d nodes: %d passed: %v", size, passed, report.Err())
			}
			if got, want := int(c.probes.Load()), max(size, 2); got != want {
				t.Errorf("%d nodes: %d execs for the pairs, want %d", size, got, want)
			}
			if left := c.leftovers(); left != nil {
				t.Errorf("%d nodes: left %q", size, left)
			}
		})
	}
}

func TestFaultsAreNamed(t *testing.T) {
	for _, test := range []struct {
		name    string
		fault   func(*cluster)
		failed  string
		skipped int
		cause   string
	}{
		{"missing node", func(c *cluster) { c.config.Nodes = []string{"n0", "n7"} }, "nodes", 10, "node n7 has not registered"},
		{"node not ready", func(c *cluster) {
			c.addNode("n3", corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionFalse, Reason: "KubeletNotReady", Message: "no CNI"})
		}, "nodes", 10, "node n3 is not Ready: KubeletNotReady: no CNI"},
		{"readyz", func(c *cluster) { c.readyzErr = errors.New("etcd failed") }, "control-plane", 0, "etcd failed"},
		{"half a master", func(c *cluster) { c.addStaticPod("n1", "etcd") }, "control-plane", 0, "node n1 has no kube-scheduler static pod"},
		{"no image", func(c *cluster) {
			c.podStatus = &corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImageNeverPull"}}}}}
		}, "pods", 8, "pod probe-1 on node n1 is not ready: ErrImageNeverPull"},
		{"no sandbox", func(c *cluster) {
			c.podStatus = &corev1.PodStatus{}
			c.PrependReactor("list", "events", func(clienttesting.Action) (bool, runtime.Object, error) {
				return true, &corev1.EventList{Items: []corev1.Event{
					{InvolvedObject: corev1.ObjectReference{Kind: "Pod", Name: "probe-1"}, Reason: "FailedCreatePodSandBox", Message: "no addresses left"},
				}}, nil
			})
		}, "pods", 8, "FailedCreatePodSandBox: no addresses left"},
		{"stuck update", func(c *cluster) { c.stuckRevision = "2" }, "deployment", 0, "revision 2 has not rolled out"},
		{"one way cut", func(c *cluster) {
			c.path = func(from, to string, f *probeResult) {
				if from == "probe-2" && to == "probe-0" {
					f.Error = "no answer"
				}
			}
		}, "pod-to-pod", 0, "after 1m0s: from n2 to n0: no answer"},
		{"masquerade", func(c *cluster) { c.path = func(_, _ string, f *probeResult) { f.Client = "10.77.0.11" } }, "pod-to-pod", 0, "arrived as 10.77.0.11"},
		{"no DNS", func(c *cluster) { c.dnsError = errors.New("refused") }, "dns", 0, "refused; the cluster has no DNS pod"},
		{"wrong answers", func(c *cluster) { c.answer = "impostor" }, "logs port-forward cluster-ip node-port dns", 0, "impostor"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := newCluster(t, 3)
				test.fault(c)
				report := c.check(t.Context())
				var failed []string
				for _, result := range report.Results {
					if result.Err != nil {
						failed = append(failed, result.Name)
					}
				}
				if _, _, skipped := report.Counts(); strings.Join(failed, " ") != test.failed || skipped != test.skipped+storageCheckCount {
					t.Fatalf("%q failed and %d were skipped: %v", failed, skipped, report.Err())
				}
				if !strings.Contains(report.Err().Error(), test.cause) {
					t.Errorf("got %v, want %q", report.Err(), test.cause)
				}
				if left := c.leftovers(); left != nil {
					t.Errorf("left %q", left)
				}
			})
		})
	}
}

func TestLateNodeIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 2)
		var lines []string
		c.config.Nodes, c.config.Log = []string{"n2"}, func(line string) { lines = append(lines, line) }
		time.AfterFunc(20*time.Second, func() { c.addNode("n2", corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionTrue}) })
		if err := c.check(t.Context()).Err(); err != nil {
			t.Error(err)
		}
		if !slices.Contains(lines, "nodes: waiting: node n2 has not registered") {
			t.Errorf("the progress is %q", lines)
		}
	})
}

func TestCancelledRunFailsAndCleansUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 2)
		c.dnsError = errors.New("refused")
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(5*time.Second, cancel)
		if err := c.check(ctx).Err(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		if left := c.leftovers(); left != nil {
			t.Errorf("left %q", left)
		}
	})
}

func TestFailedCleanUpFailsTheRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, 2)
		c.PrependReactor("delete", "services", func(clienttesting.Action) (bool, runtime.Object, error) { return true, nil, nil })
		if err := c.check(t.Context()).Err(); err == nil || !strings.Contains(err.Error(), "still holds Service probe") {
			t.Errorf("got %v", err)
		}
	})
}

func TestSweepSparesOtherRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host, err := os.Hostname()
		if err != nil {
			t.Fatal(err)
		}
		c := newCluster(t, 1)
		c.add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}})
		for _, n := range []struct {
			name, host string
			expires    time.Duration
		}{{"killed", host, time.Hour}, {"expired", "elsewhere", -time.Hour}, {"running", "elsewhere", time.Hour}} {
			c.add(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
				Name: n.name, Labels: map[string]string{ownerLabel: owner},
				Annotations: map[string]string{hostAnnotation: n.host, processAnnotation: "other", expiryAnnotation: time.Now().Add(n.expires).Format(time.RFC3339)},
			}})
		}
		if err := c.check(t.Context()).Err(); err != nil {
			t.Error(err)
		}
		if left := slices.Sorted(slices.Values(c.leftovers())); !slices.Equal(left, []string{"running", "shop"}) {
			t.Errorf("left %q", left)
		}
	})
}

func TestTimeoutKeepsTheLastRealCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause, tries := errors.New("connection refused"), 0
		err := retry(t.Context(), time.Minute, func(ctx context.Context) error {
			if tries++; tries < 3 {
				return cause
			}
			<-ctx.Done()
			return ctx.Err()
		}, func(error) {})
		if !errors.Is(err, cause) || errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
	})
}
