//go:build cluster

package driver

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"coven/shared/host"
	"coven/shared/storage"
	h "coven/test/harness"
)

func TestMain(m *testing.M) {
	// The harness finds the checkout two folders up.
	if dir, err := os.Getwd(); err == nil && filepath.Base(dir) == "driver" {
		if err := os.Chdir(".."); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	h.Main(m)
}

func TestDriver(t *testing.T) {
	w := newWorld(t)
	step := func(name string, test func(*testing.T, *world)) {
		t.Run(name, func(t *testing.T) { test(t, w) })
	}
	// These disturb nothing but their own volumes.
	var together sync.WaitGroup
	for name, test := range map[string]func(*testing.T, *world){
		"sanity": testSanity, "prepare": testPrepare, "growth": testGrowth, "flags": testFlags,
		"S5": testNeverFormats, "two clusters": testTwoClusters, "half done": testHalfDone,
	} {
		together.Go(func() { step(name, test) })
	}
	together.Wait()
	step("S1", testOneHolder)
	step("S3", testDriverKilled)
	step("reboots", testReboots)
	step("S2", testFence)
	step("fence lifted", testFenceLifted)
	step("controller killed", testControllerKilled)
	step("cut off", testCutOff)
}

const (
	// The bundle has a master only because a model needs one.
	bundle = `applications:
  master: {charm: coven-master, num_units: 1}
  ceph: {charm: ceph-dev, num_units: 1}
relations: [["master:ceph-client", "ceph:ceph-client"]]
`
	pool = "driver"
	// home is on a machine's disk, where the test can reach the sockets too.
	home    = "/var/driver"
	program = home + "/" + storage.Program
)

// world is a Ceph, with a controller beside it, and two nodes.
type world struct {
	model    *h.Model
	ceph     *machine
	admin    storage.Config
	prepared storage.Prepared
	*controller
	a, b *node
}

type machine struct {
	model       *h.Model
	id, address string
	// outside is a short path to home, from the host.
	outside string
}

type controller struct {
	csi.ControllerClient
	config, socket string
}

type node struct {
	*machine
	csi.NodeClient
	// evict does what the leading master does when the node asks it to break a lock.
	evict func(v volume, client string) h.Result
}

func newWorld(t *testing.T) *world {
	w := &world{model: h.Deploy(t, h.File(t, "bundle.yaml", bundle))}
	w.model.Run(t, "machine", "kill", "master/0")
	machines, err := w.model.Machines().Machines(t.Context())
	h.Must(t, err)
	for _, m := range machines {
		if m.Running {
			w.ceph = w.adopt(t, m.ID, m.Address.String())
		}
	}
	w.admin = storage.Config{
		Cluster: "one", Monitors: []string{w.ceph.address}, Pool: pool,
		FileSystem: w.ceph.sh(t, `ceph fs ls | sed 's/name: \([^,]*\),.*/\1/'`),
		Credential: storage.Credential{User: "admin", Key: w.ceph.sh(t, "ceph auth get-key client.admin")},
	}
	w.controller, w.prepared = w.newController(t, "one")
	w.a, w.b = w.newNode(t, "100", "a"), w.newNode(t, "101", "b")
	return w
}

// adopt puts the driver on a machine.
func (w *world) adopt(t *testing.T, id, address string) *machine {
	m := &machine{w.model, id, address, filepath.Join(t.TempDir(), "m")}
	h.Must(t, os.Symlink(filepath.Join(w.model.Dir(), "local", "disks", id, home), m.outside))
	m.sh(t, "mkdir -p "+home)
	data, err := os.ReadFile(filepath.Join(h.Top, "bin", storage.Program))
	h.Must(t, err)
	h.Must(t, host.File{Path: m.path(program), Data: data, Mode: 0o755}.Write())
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("machine %s:\n%s", id, m.try("journalctl --no-pager -n 40 -u 'driver-*' -u 'coven-ceph-fuse-*'").Output())
		}
	})
	return m
}

func (w *world) newController(t *testing.T, cluster string) (*controller, storage.Prepared) {
	config := w.admin
	config.Cluster = cluster
	prepared := decode[storage.Prepared](t, w.prepare(t, config))
	config.Credential = prepared.Controller
	c := &controller{config: home + "/" + cluster + ".json", socket: home + "/" + cluster + "/s"}
	h.Must(t, host.Save(w.ceph.path(c.config), config))
	w.ceph.serve(t, cluster, "controller --config "+c.config+" --socket "+c.socket)
	c.ControllerClient = csi.NewControllerClient(w.ceph.dial(t, c.socket))
	return c, prepared
}

const (
	nodeConfig         = home + "/node.json"
	nodeSocket         = home + "/node/s"
	registrationSocket = home + "/registry/s"
)

func (w *world) newNode(t *testing.T, id, name string) *node {
	m := w.adopt(t, id, w.model.NewMachine(t, id, name).Address.String())
	m.sh(t, "apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends -o Dpkg::Options::=--force-unsafe-io "+strings.Join(storage.ClientPackages(), " "))
	config := w.admin
	config.Credential, config.Node = w.prepared.Node, name
	h.Must(t, host.Save(m.path(nodeConfig), config))
	n := &node{m, csi.NewNodeClient(m.dial(t, nodeSocket)), func(v volume, client string) h.Result {
		return w.ceph.try(fmt.Sprintf("%s evict --config %s --volume %s --client %s --node %s --address %s", program, w.config, v.id, client, name, m.address))
	}}
	n.start(t)
	return n
}

func (n *node) start(t *testing.T) {
	n.serve(t, "node", "node --config "+nodeConfig+" --socket "+nodeSocket+" --registration "+registrationSocket)
}

func (m *machine) serve(t *testing.T, name, args string) {
	m.sh(t, "systemd-run --unit driver-"+name+" -p Type=notify -p Restart=always -p StartLimitIntervalSec=0 "+program+" "+args)
}

// path is where the host sees a path below home.
func (m *machine) path(inside string) string { return m.outside + strings.TrimPrefix(inside, home) }

func (m *machine) dial(t *testing.T, socket string) *grpc.ClientConn {
	conn, err := grpc.NewClient("unix://"+m.path(socket),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 50 * time.Millisecond, MaxDelay: 50 * time.Millisecond}, MinConnectTimeout: 5 * time.Second}))
	h.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (m *machine) try(script string) h.Result { return m.model.TrySh(m.id, script) }

func (m *machine) sh(t *testing.T, script string) string {
	t.Helper()
	return m.model.Sh(t, m.id, script)
}

func (w *world) prepare(t *testing.T, config storage.Config) h.Result {
	return w.prepareAs(t, storage.Preparation{Config: config})
}

func (w *world) prepareAs(t *testing.T, want storage.Preparation) h.Result {
	input, err := json.Marshal(want)
	h.Must(t, err)
	return w.model.Try(strings.NewReader(string(input)), h.Exec(w.ceph.id, program, "prepare")...)
}

func decode[T any](t *testing.T, r h.Result) (v T) {
	t.Helper()
	h.Must(t, r.Err())
	h.Must(t, json.Unmarshal([]byte(r.Stdout), &v))
	return v
}
