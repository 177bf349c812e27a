package enforcer

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/knftables"

	"coven/shared/netpol"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scriptKernel keeps the last ruleset as nft's input, and refuses one that has some text.
type scriptKernel struct {
	mu              sync.Mutex
	script, refuses string
}

func (k *scriptKernel) render(rules netpol.Ruleset) (string, error) {
	tx := knftables.NewFake("", "").NewTransaction()
	if rules.Replace(tx); k.refuses != "" && strings.Contains(tx.String(), k.refuses) {
		return "", errors.New("no room\nthe input")
	}
	return tx.String(), nil
}

func (k *scriptKernel) Load(_ context.Context, rules netpol.Ruleset) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	script, err := k.render(rules)
	if err == nil {
		k.script = script
	}
	return err
}

func (k *scriptKernel) Check(_ context.Context, rules netpol.Ruleset) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	_, err := k.render(rules)
	return err
}

func (k *scriptKernel) Remove(context.Context) error { return errors.New("no test expects this") }
func (k *scriptKernel) Damaged() bool                { return false }

func (k *scriptKernel) refuse(text string) { k.mu.Lock(); k.refuses = text; k.mu.Unlock() }

func (k *scriptKernel) has(text string) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return strings.Contains(k.script, text)
}

// fixture is a gate and a running loader. The test plays the API.
type fixture struct {
	gate
	kernel   *scriptKernel
	pods     store[*corev1.Pod, *netpol.Pod]
	policies store[*networkingv1.NetworkPolicy, *netpol.Policy]
}

var (
	address = netip.MustParseAddr("10.1.0.2")
	request = attachRequest{Sandbox{"sandbox", "shop", "db", "the-uid"}, []netip.Addr{address}, "veth0"}
)

const (
	anyElement      = "ingress-ip { 10.1.0.2 : "
	isolatedElement = anyElement + "goto"
	openElement     = anyElement + "accept"
)

func newFixture(t *testing.T, newestPolicy string, apiErr error) fixture {
	k := &known{changed: make(chan struct{}), attached: attachments{}}
	f := fixture{
		gate: gate{
			node: netpol.Node{Name: "here", Subnets: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/24")}}, known: k, path: filepath.Join(t.TempDir(), "addresses.json"),
			newestPolicy: func(context.Context, string) (string, error) { return newestPolicy, apiErr },
		},
		kernel:   &scriptKernel{},
		pods:     store[*corev1.Pod, *netpol.Pod]{k, &k.pods, netpol.NewPod},
		policies: store[*networkingv1.NetworkPolicy, *netpol.Policy]{k, &k.policies, netpol.NewPolicy},
	}
	k.namespaces.items = map[types.NamespacedName]labels.Set{{Name: "shop"}: nil}
	must(t, errors.Join(f.pods.Replace(nil, "1"), f.policies.Replace(nil, "1")))
	var loading sync.WaitGroup
	loading.Go(func() {
		(&loader{node: f.node, known: k, table: f.kernel, log: slog.New(slog.DiscardHandler)}).run(t.Context())
	})
	t.Cleanup(loading.Wait)
	return f
}

func (f fixture) tryAttach(t *testing.T) error {
	ctx, cancel := context.WithTimeout(t.Context(), attachCall.timeout)
	defer cancel()
	return f.attach(ctx, request)
}

func dbPod(uid types.UID, addresses ...corev1.PodIP) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", UID: uid}, Spec: corev1.PodSpec{NodeName: "here"}, Status: corev1.PodStatus{PodIPs: addresses}}
}

func allowPort(name, version string, port int32) *networkingv1.NetworkPolicy {
	return &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, ResourceVersion: version}, Spec: networkingv1.NetworkPolicySpec{
		PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress},
		Ingress:     []networkingv1.NetworkPolicyIngressRule{{Ports: []networkingv1.NetworkPolicyPort{{Port: new(intstr.FromInt32(port))}}}},
	}}
}

func TestANewPodWaitsForItselfAndForOlderPolicies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "10", nil)
		done := make(chan error, 1)
		go func() { done <- f.tryAttach(t) }()
		for i, arrive := range []func() error{
			func() error { return f.pods.Add(dbPod("an-older-pod-of-that-name")) },
			func() error { return f.pods.Add(dbPod("the-uid")) },
			func() error { return f.policies.Add(allowPort("older", "9", 80)) },
		} {
			must(t, arrive())
			if time.Sleep(time.Second); len(done) > 0 || f.kernel.has(anyElement) {
				t.Fatalf("the pod was let in after event %d", i)
			}
		}
		must(t, f.policies.Add(allowPort("newest", "10", 81)))
		if must(t, <-done); !f.kernel.has(isolatedElement) || !f.kernel.has("dport 81") {
			t.Error("the pod was let in before its rules were loaded")
		}
	})
}

func TestWithoutTheAPIOnlyAPodThatRanBeforeStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "", errors.New("no master answers"))
		must(t, f.pods.Add(dbPod("the-uid")))
		if err := f.tryAttach(t); err == nil || !strings.Contains(err.Error(), "no master answers") {
			t.Errorf("a new pod: %v", err)
		}
		must(t, f.pods.Add(dbPod("the-uid", corev1.PodIP{IP: "10.1.0.9"})))
		must(t, f.tryAttach(t))
	})
}

func TestAnAddressIsHeldFromAttachToDetach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "", nil)
		pod := dbPod("the-uid", corev1.PodIP{IP: address.String()})
		must(t, errors.Join(f.pods.Add(pod), f.tryAttach(t), f.pods.Delete(pod), f.detach(t.Context(), Sandbox{ID: "another"})))
		if !f.kernel.has(openElement) {
			t.Error("a pod that still runs lost its rules when it was deleted")
		}
		if must(t, errors.Join(f.pods.Add(pod), f.detach(t.Context(), Sandbox{ID: request.Sandbox.ID}))); f.kernel.has(anyElement) {
			t.Error("an address that was given back follows a pod's old status")
		}
	})
}

func TestARefusedPolicyClosesItsPodsAndHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "", nil)
		f.kernel.refuse("dport 4242")
		must(t, errors.Join(f.pods.Add(dbPod("the-uid")), f.policies.Add(allowPort("odd", "2", 4242)), f.tryAttach(t)))
		if s := f.known.status(time.Now()); !f.kernel.has(isolatedElement) || s.LoadError != "" || len(s.Faults) != 1 || s.Faults[0] != (Fault{"shop/odd", "nftables refuses it: no room"}) {
			t.Errorf("the status is %+v", s)
		}
		must(t, f.policies.Add(allowPort("plain", "3", 80)))
		if time.Sleep(time.Second); !f.kernel.has("dport 80") {
			t.Error("another policy was not loaded")
		}
		f.kernel.refuse("")
		if time.Sleep(refusalLife); !f.kernel.has("dport 4242") || f.known.status(time.Now()).Faults != nil {
			t.Error("the policy was not tried again")
		}
	})
}

func TestNoPodStartsWhileNoRulesLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "", nil)
		f.kernel.refuse("table")
		must(t, errors.Join(f.pods.Add(dbPod("the-uid")), f.policies.Add(allowPort("plain", "2", 80))))
		if err, s := f.tryAttach(t), f.known.status(time.Now()); err == nil || s.LoadError != "no room" || s.Faults != nil {
			t.Errorf("got %v, with the status %+v", err, s)
		}
		f.kernel.refuse("")
		must(t, f.tryAttach(t))
	})
}

func TestSandboxesThatTheAPIDoesNotName(t *testing.T) {
	for name, c := range map[string]struct {
		sandbox Sandbox
		apiErr  error
		want    string
	}{
		"a runtime that passes no UID":        {Sandbox{"id", "shop", "db", ""}, nil, isolatedElement},
		"another program's":                   {Sandbox{ID: "id"}, nil, openElement},
		"a static pod with no mirror":         {Sandbox{"id", "shop", "static", "5d41402a"}, nil, isolatedElement},
		"one whose mirror may yet come":       {Sandbox{"id", "shop", "static", "5d41402a"}, errors.New("no master answers"), ""},
		"a pod that is gone, or has not come": {Sandbox{"id", "shop", "gone", "a-uid"}, nil, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, "", c.apiErr)
			must(t, errors.Join(f.pods.Add(dbPod("the-uid")), f.policies.Add(allowPort("plain", "2", 80))))
			ctx, cancel := context.WithTimeout(t.Context(), attachCall.timeout)
			defer cancel()
			err := f.attach(ctx, attachRequest{Sandbox: c.sandbox, Addresses: request.Addresses})
			if starts := c.want != ""; (err == nil) != starts || f.kernel.has(anyElement) != starts || !f.kernel.has(c.want) {
				t.Errorf("%s: got %v", name, err)
			}
		})
	}
}
