package volumes

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	snapshotfake "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/fake"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"coven/shared/storage"
)

const mebibyte = 1 << 20

var ctx = context.Background()

// world is an API server, a driver and a leader, on a clock that only settle moves.
type world struct {
	csi.UnimplementedControllerServer
	t *testing.T
	// api is the test's client. The leader's own can be cut off.
	api         *fake.Clientset
	snapshotAPI *snapshotfake.Clientset
	listener    *bufconn.Listener
	stop        func()

	mu sync.Mutex
	state
}

type state struct {
	images map[string]int64
	// snapshots has the size of each snapshot in Ceph.
	snapshots map[string]int64
	created   *csi.CreateVolumeRequest
	// driverErr answers every call. lostErr answers it after it is carried out.
	driverErr, lostErr, fenceErr error
	// budget is how many more calls the leader lives to make, if it is not negative.
	budget  int
	fenced  map[string][]string
	log     []string
	version int
	// before sees each of the leader's API calls.
	before func(clienttesting.Action)
}

func inWorld(t *testing.T, name string, test func(*testing.T, *world)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t)
			w.listener = bufconn.Listen(mebibyte)
			w.serve(w.listener)
			w.lead()
			defer func() { w.stop() }()
			test(t, w)
		})
	})
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, api: fake.NewSimpleClientset(Objects()...), snapshotAPI: snapshotfake.NewSimpleClientset()}
	w.state = state{images: map[string]int64{}, snapshots: map[string]int64{}, fenced: map[string][]string{}, budget: -1}
	w.api.PrependReactor("*", "*", w.store)
	w.snapshotAPI.PrependReactor("*", "*", w.store)
	// With options, a watch starts with the objects that exist, as the real one does.
	w.snapshotAPI.PrependWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		watcher, err := w.snapshotAPI.Tracker().Watch(action.GetResource(), action.GetNamespace(), metav1.ListOptions{})
		return true, watcher, err
	})
	return w
}

func (w *world) serve(listener net.Listener) {
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if err := cmp.Or(w.spend(), w.driverErr); err != nil {
			return nil, err
		}
		reply, err := handle(ctx, request)
		return reply, cmp.Or(err, w.lostErr)
	}))
	csi.RegisterControllerServer(server, w)
	var group sync.WaitGroup
	group.Go(func() { _ = server.Serve(listener) })
	w.t.Cleanup(func() {
		server.Stop()
		group.Wait()
	})
}

// connect makes client the leader's connection to api.
func (w *world) connect(client, api *clienttesting.Fake) {
	client.AddReactor("*", "*", func(action clienttesting.Action) (bool, runtime.Object, error) {
		w.mu.Lock()
		err, before := w.spend(), w.before
		w.mu.Unlock()
		if err != nil {
			return true, nil, err
		}
		if before != nil {
			before(action)
		}
		object, err := api.Invokes(action, nil)
		return true, object, err
	})
	client.AddWatchReactor("*", func(action clienttesting.Action) (bool, watch.Interface, error) {
		if w.now().budget == 0 {
			return true, nil, errors.New("connection refused")
		}
		watcher, err := api.InvokesWatch(action)
		return true, watcher, err
	})
}

func (w *world) config() Config {
	client, snapshots := new(fake.Clientset), new(snapshotfake.Clientset)
	w.connect(&client.Fake, &w.api.Fake)
	w.connect(&snapshots.Fake, &w.snapshotAPI.Fake)
	return Config{
		Client: client, Snapshots: snapshots.SnapshotV1(), Log: slog.New(slog.NewTextHandler(w, nil)),
		Fence: func(_ context.Context, node string, handles []string) (err error) {
			w.set(func(s *state) {
				if err = s.fenceErr; err == nil {
					s.fenced[node] = handles
				}
			})
			return err
		},
		Addresses: func(string) []netip.Addr { return []netip.Addr{nodeAddress} },
		Fenced: func(node string) (fenced bool) {
			w.set(func(s *state) { _, fenced = s.fenced[node] })
			return fenced
		},
	}
}

// lead starts a term, which w.stop ends.
func (w *world) lead() {
	conn, err := dial("/unused", grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return w.listener.DialContext(ctx) }))
	w.must(err)
	term, cancel := context.WithCancel(ctx)
	var group sync.WaitGroup
	group.Go(func() { (&controller{Config: w.config(), driver: csi.NewControllerClient(conn)}).run(term) })
	w.stop = func() {
		cancel()
		group.Wait()
		_ = conn.Close()
	}
}

// settle gives a mended fault the time that it may take.
func (w *world) settle() {
	time.Sleep(15 * time.Second)
	synctest.Wait()
}

func (w *world) set(change func(*state)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change(&w.state)
}

func (w *world) now() (s state) {
	w.set(func(current *state) { s = *current })
	return s
}

func (w *world) Write(line []byte) (int, error) {
	w.set(func(s *state) { s.log = append(s.log, string(line)) })
	return len(line), nil
}

func (s *state) spend() error {
	if s.budget == 0 {
		return status.Error(codes.Unavailable, "cut off")
	}
	s.budget--
	return nil
}

// store adds versions and finalizers to the fake API.
func (w *world) store(action clienttesting.Action) (bool, runtime.Object, error) {
	tracker, resource, namespace := w.api.Tracker(), action.GetResource(), action.GetNamespace()
	if resource.Group == snapshotKind.Group {
		tracker = w.snapshotAPI.Tracker()
	}
	stamp := func(o metav1.Object) {
		w.set(func(s *state) {
			s.version++
			o.SetResourceVersion(strconv.Itoa(s.version))
		})
	}
	var object runtime.Object
	switch action.GetVerb() {
	case "create":
		stamp(action.(clienttesting.CreateAction).GetObject().(metav1.Object))
		return false, nil, nil
	case "update":
		object = action.(clienttesting.UpdateAction).GetObject()
		o := object.(metav1.Object)
		old, err := tracker.Get(resource, namespace, o.GetName())
		if err != nil {
			return true, nil, err
		}
		if old.(metav1.Object).GetResourceVersion() != o.GetResourceVersion() {
			return true, nil, apierrors.NewConflict(resource.GroupResource(), o.GetName(), errors.New("stale"))
		}
	case "delete":
		var err error
		if object, err = tracker.Get(resource, namespace, action.(clienttesting.DeleteAction).GetName()); err != nil {
			return true, nil, err
		}
		object.(metav1.Object).SetDeletionTimestamp(new(metav1.Now()))
	default:
		return false, nil, nil
	}
	o, err := meta.Accessor(object)
	if err != nil {
		return true, nil, err
	}
	stamp(o)
	if o.GetDeletionTimestamp() != nil && len(o.GetFinalizers()) == 0 {
		return true, object, tracker.Delete(resource, namespace, o.GetName())
	}
	return true, object, tracker.Update(resource, object, namespace)
}

func rounded(r *csi.CapacityRange) int64 {
	return (r.GetRequiredBytes() + mebibyte - 1) / mebibyte * mebibyte
}

func (w *world) CreateVolume(_ context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	kind := storage.Kind(r.GetParameters()[storage.KindParameter])
	if kind != storage.RBD && kind != storage.CephFS {
		return nil, status.Error(codes.InvalidArgument, "unknown type")
	}
	handle := string(kind) + ":pool/" + r.GetName()
	if from := r.GetVolumeContentSource(); from != nil && w.images[handle] == 0 && w.images[from.GetVolume().GetVolumeId()]+w.snapshots[from.GetSnapshot().GetSnapshotId()] == 0 {
		return nil, status.Error(codes.NotFound, "no such source")
	}
	w.created, w.images[handle] = r, rounded(r.GetCapacityRange())
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: handle, CapacityBytes: w.images[handle]}}, nil
}

func (w *world) DeleteVolume(_ context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	delete(w.images, r.GetVolumeId())
	return &csi.DeleteVolumeResponse{}, nil
}

func (w *world) ControllerExpandVolume(_ context.Context, r *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	handle := r.GetVolumeId()
	w.images[handle] = max(w.images[handle], rounded(r.GetCapacityRange()))
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: w.images[handle], NodeExpansionRequired: strings.HasPrefix(handle, "rbd:")}, nil
}

func (w *world) ControllerPublishVolume(_ context.Context, r *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{"node": r.GetNodeId()}}, nil
}

var nodeAddress = netip.MustParseAddr("192.0.2.1")

func (w *world) ControllerUnpublishVolume(_ context.Context, req *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if got, err := storage.DetachAddresses(req.GetSecrets()); !slices.Equal(got, []netip.Addr{nodeAddress}) {
		return nil, status.Errorf(codes.InvalidArgument, "the node's addresses are %v, %v", got, err)
	}
	return &csi.ControllerUnpublishVolumeResponse{}, nil
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// objects is the part of a typed client that the tests use.
type objects[T any] interface {
	Get(context.Context, string, metav1.GetOptions) (*T, error)
	Create(context.Context, *T, metav1.CreateOptions) (*T, error)
	Update(context.Context, *T, metav1.UpdateOptions) (*T, error)
}

// find returns nil for an object that is gone.
func find[T any](w *world, api objects[T], name string) *T {
	o, err := api.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		w.must(unlessGone(err))
		return nil
	}
	return o
}

func create[T any](w *world, api objects[T], o *T) {
	_, err := api.Create(ctx, o, metav1.CreateOptions{})
	w.must(err)
}

func edit[T any](w *world, api objects[T], name string, change func(*T)) {
	o := find(w, api, name)
	change(o)
	_, err := api.Update(ctx, o, metav1.UpdateOptions{})
	w.must(err)
}

func (w *world) wantEvent(reason, text string) {
	w.t.Helper()
	list, err := w.api.CoreV1().Events("").List(ctx, metav1.ListOptions{})
	w.must(err)
	if !slices.ContainsFunc(list.Items, func(e corev1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, text) }) {
		w.t.Errorf("no Event %s says %q: %v", reason, text, list.Items)
	}
}

// wantVolumes checks that Ceph and Kubernetes agree.
func (w *world) wantVolumes(images, inUse int) {
	w.t.Helper()
	n, err := InUse(ctx, w.api)
	if got := w.now(); err != nil || len(got.images) != images || n != inUse {
		w.t.Errorf("Ceph has %v and %d are in use (%v); want %d and %d; the log is %q", got.images, n, err, images, inUse, got.log)
	}
}
