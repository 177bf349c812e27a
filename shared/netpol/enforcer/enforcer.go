// Package enforcer keeps a node's NetworkPolicy rules in the kernel. It has the service
// that watches the API and loads the rules, and the CNI plugin that holds each new pod
// until the service has loaded its rules. No packet passes through either.
package enforcer

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/netpol"
	"coven/shared/network"
)

// Dir holds the service's socket, and the holders of the node's addresses. Like the pods, it lasts until the next boot.
const Dir = host.RunDir + "/network-policy"

const socketPath = Dir + "/socket"

// Serve enforces the policies on a node until ctx ends. The rules stay in force after that.
func Serve(ctx context.Context, node netpol.Node, config rest.Config, log *slog.Logger) error {
	api, err := newClients(config)
	if err != nil {
		return err
	}
	k := &known{changed: make(chan struct{}), attached: attachments{}}
	g := gate{node: node, known: k, path: filepath.Join(Dir, "addresses.json"), newestPolicy: api.newestPolicy}
	// A file that is missing or damaged is made up for by the runtime's cache.
	saved, _ := host.Load[attachments](g.path)
	maps.Copy(k.attached, saved)
	if err := k.adoptSandboxes(); err != nil {
		return err
	}
	l, err := listen(ctx)
	if err != nil {
		return err
	}
	table := &Table{Touched: k.wake}
	defer table.Close()
	server := &http.Server{Handler: routes(g), ReadHeaderTimeout: callTimeout}

	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pods := store[*corev1.Pod, *netpol.Pod]{k, &k.pods, netpol.NewPod}
	namespaces := store[*corev1.Namespace, labels.Set]{k, &k.namespaces, func(n *corev1.Namespace) labels.Set { return n.Labels }}
	policies := store[*networkingv1.NetworkPolicy, *netpol.Policy]{k, &k.policies, netpol.NewPolicy}
	tasks.Go(func() { pods.follow(ctx, api.core, "pods", &corev1.Pod{}) })
	tasks.Go(func() { namespaces.follow(ctx, api.core, "namespaces", &corev1.Namespace{}) })
	tasks.Go(func() { policies.follow(ctx, api.networking, policiesResource, &networkingv1.NetworkPolicy{}) })
	tasks.Go(func() {
		guardInherited(ctx, k, log)
		(&loader{node: node, known: k, table: table, log: log}).run(ctx)
	})
	tasks.Go(func() { postEvents(ctx, k, api, node.Name, log) })
	tasks.Go(func() {
		<-ctx.Done()
		_ = server.Close() // The plugin calls again.
	})
	if err := server.Serve(l); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// adoptSandboxes attaches the sandboxes that started before the plugin was installed. It does that once, when the
// plugin is there. Without the plugin nothing would say when they end.
func (k *known) adoptSandboxes() (err error) {
	k.update(func() {
		if k.adopted || !network.HoldsPods() {
			return
		}
		var running []network.Sandbox
		running, err = network.RunningSandboxes()
		for _, s := range running {
			if r, err := newAttachRequest(s); err == nil && !slices.ContainsFunc(r.Addresses, func(a netip.Addr) bool { return k.attached[a] != nil }) {
				k.attached.add(r, nil)
			}
		}
		k.adopted = err == nil
		k.revision++
	})
	return err
}

// listen makes a socket that only root can reach.
func listen(ctx context.Context) (net.Listener, error) {
	if err := os.MkdirAll(Dir, 0o700); err != nil {
		return nil, err
	}
	if err := os.Remove(socketPath); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return new(net.ListenConfig).Listen(ctx, "unix", socketPath)
}

func routes(g gate) http.Handler {
	mux := http.NewServeMux()
	attachCall.handle(mux, func(ctx context.Context, r attachRequest) (none, error) {
		if err := network.FilterBridge(ctx); err != nil {
			return none{}, err
		}
		return none{}, g.attach(ctx, r)
	})
	detachCall.handle(mux, func(ctx context.Context, s Sandbox) (none, error) { return none{}, g.detach(ctx, s) })
	statusCall.handle(mux, func(context.Context, none) (Status, error) {
		// The agent asks on each pass, also the one in which it installs the plugin.
		err := g.known.adoptSandboxes()
		return g.known.status(time.Now()), err
	})
	explainCall.handle(mux, func(_ context.Context, q catalog.Connection) ([]Explanation, error) {
		return g.known.explain(g.node, q)
	})
	return mux
}
