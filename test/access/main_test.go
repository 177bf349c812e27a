//go:build cluster

package access

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	h "coven/test/harness"
)

func TestMain(m *testing.M) { h.Main(m) }

// limit is the time within which a removal must be in force.
const limit = 10 * time.Second

// caller is somebody who holds a credential.
type caller struct {
	*kubernetes.Clientset
	config *rest.Config
}

func callerOf(t *testing.T, config *rest.Config) caller {
	t.Helper()
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	h.Must(t, err)
	return caller{client, config}
}

func holderOf(t *testing.T, kubeconfig string) caller {
	t.Helper()
	config, err := clientcmd.RESTConfigFromKubeConfig([]byte(kubeconfig))
	h.Must(t, err)
	return callerOf(t, config)
}

// addUser adds a user, and returns the holder of a kubeconfig of theirs.
func addUser(t *testing.T, m *h.Model, name string, flags ...string) caller {
	t.Helper()
	m.Run(t, append([]string{"add-user", name}, flags...)...)
	return holderOf(t, m.Run(t, "kubeconfig", "--user", name))
}

func (c caller) name(t *testing.T) string {
	t.Helper()
	review, err := c.AuthenticationV1().SelfSubjectReviews().Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	h.Must(t, err)
	return review.Status.UserInfo.Username
}

// read lists Services, which nodes and kube-proxy may do too.
func (c caller) read(namespace string) error {
	_, err := c.CoreV1().Services(namespace).List(context.Background(), metav1.ListOptions{})
	return err
}

func (c caller) write(namespace string) error {
	_, err := c.CoreV1().ConfigMaps(namespace).Create(context.Background(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "written-"}}, metav1.CreateOptions{})
	return err
}

// watch opens a watch that would last an hour, and returns a channel that is closed when it ends.
func (c caller) watch(t *testing.T, namespace string) <-chan struct{} {
	t.Helper()
	w, err := c.CoreV1().Services(namespace).Watch(t.Context(), metav1.ListOptions{TimeoutSeconds: new(int64(3600))})
	h.Must(t, err)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for open := true; open; {
			_, open = <-w.ResultChan()
		}
	}()
	return ended
}

func hasEnded(stream <-chan struct{}) error {
	select {
	case <-stream:
		return nil
	default:
		return fmt.Errorf("the stream is still open")
	}
}

// refused is nil if the API server forbade a request, with the words in its reason.
func refused(err error, words ...string) error {
	if !apierrors.IsForbidden(err) {
		return fmt.Errorf("the request was not forbidden: %w", err)
	}
	return h.Has(err.Error(), words...)
}

// inTime wants a check to pass within the limit of a removal that began at since.
func inTime(t *testing.T, what string, since time.Time, check func() error) {
	t.Helper()
	for ; ; time.Sleep(100 * time.Millisecond) {
		err := check()
		if took := time.Since(since); took > limit {
			t.Errorf("%s: not within %s: %v", what, limit, err)
			return
		} else if err == nil {
			t.Logf("%s after %.1f s", what, took.Seconds())
			return
		}
	}
}

// hasLine wants one line of the text to hold all the parts.
func hasLine(t *testing.T, text string, parts ...string) {
	t.Helper()
	for line := range strings.Lines(text) {
		if h.Has(line, parts...) == nil {
			return
		}
	}
	t.Errorf("no line has %q in:\n%s", parts, text)
}

func check(t *testing.T, what string, err error) {
	t.Helper()
	if err != nil {
		t.Errorf("%s: %v", what, err)
	}
}

// takeOver makes another operator, with a folder of their own.
func takeOver(t *testing.T, m *h.Model, programs string, flags ...string) *h.Model {
	t.Helper()
	other := &h.Model{Home: t.TempDir(), Programs: programs}
	asRoot := append([]string{"--", "env", "COVEN_HOME=" + m.Home, h.Top + "/bin/coven"}, h.Exec("master/0")...)
	other.Run(t, append(append([]string{"takeover"}, flags...), asRoot...)...)
	// This stops the folder's balancer. The cluster runs on.
	t.Cleanup(func() { other.Run(t, "destroy-model", "default", "--no-prompt") })
	return other
}
