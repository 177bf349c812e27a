//go:build cluster

package rollout

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

	h "coven/test/harness"
)

// explainEndpoints has a failed test show how a Service's endpoints changed, and the Events of its namespace's pods.
func explainEndpoints(t *testing.T, m *h.Model, service string) {
	var mu sync.Mutex
	var history strings.Builder
	note := func(object any) {
		slice := object.(*discoveryv1.EndpointSlice)
		if slice.Labels[discoveryv1.LabelServiceName] != service {
			return
		}
		mu.Lock()
		defer mu.Unlock()
		history.WriteString("\n" + time.Now().Format(time.TimeOnly))
		for _, e := range slice.Endpoints {
			fmt.Fprintf(&history, " [%s on %s: serving=%t terminating=%t]",
				e.TargetRef.Name, ptr.Deref(e.NodeName, ""), ptr.Deref(e.Conditions.Serving, false), ptr.Deref(e.Conditions.Terminating, false))
		}
	}
	factory := informers.NewSharedInformerFactoryWithOptions(m.Kube(t), 0, informers.WithNamespace("default"))
	_, err := factory.Discovery().V1().EndpointSlices().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: note, UpdateFunc: func(_, object any) { note(object) },
	})
	h.Must(t, err)
	factory.Start(t.Context().Done())
	t.Cleanup(func() {
		if factory.Shutdown(); t.Failed() {
			t.Log("the endpoints of ", service, ":", history.String())
			t.Log(m.Try(nil, "kubectl", "--", "get", "events", "--field-selector", "involvedObject.kind=Pod", "--sort-by", ".lastTimestamp",
				"-o", "custom-columns=:.firstTimestamp,:.lastTimestamp,:.count,:.involvedObject.name,:.reason,:.message").Output())
		}
	})
}
