// Package checks validates a cluster with real pods, in a new namespace for each run.
package checks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	snapshotclient "github.com/kubernetes-csi/external-snapshotter/client/v8/clientset/versioned/typed/volumesnapshot/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Config says which cluster to check, and how.
type Config struct {
	REST *rest.Config
	// Image is the toolbox image.
	Image     string
	DNSDomain string
	// Nodes are the names of nodes that must exist. Any others are checked too.
	Nodes []string
	// Metrics adds the check of metrics-server.
	Metrics bool
	// Storage says that the cluster should have volumes. Without it their checks are skipped.
	Storage bool
	// Snapshots adds the checks of snapshots and clones to those of Storage.
	Snapshots bool
	// NoPolicies is why the cluster is not meant to enforce NetworkPolicies. If it is set, their check is skipped.
	NoPolicies string
	// RuntimeClasses are the extra runtimes, each of which gets a check.
	RuntimeClasses []string
	// DualStack adds the check of IPv6.
	DualStack bool
	// LocalVolumes and Ingress add the checks of those add-ons.
	LocalVolumes, Ingress bool
	// LoadBalancer adds the check of a LoadBalancer Service.
	LoadBalancer bool
	// CheckTimeout is how long each check may take to pass. Zero means two minutes.
	CheckTimeout time.Duration
	// Log, if set, gets the progress. It is never called concurrently.
	Log func(line string)
}

// check is one thing that must hold. It starts when those that it needs have passed.
type check struct {
	name  string
	needs []string
	// try is repeated until it returns nil or the time is up.
	try func(context.Context) error
}

func (r *run) checks() []check {
	list := []check{
		{"nodes", nil, r.nodesReady},
		{"control-plane", nil, r.controlPlaneHealthy},
		{"namespace", nil, r.makeNamespace},
		{"pods", []string{"nodes", "namespace"}, r.startPods},
		{"deployment", []string{"nodes", "namespace"}, r.rollOut},
		{"logs", []string{"pods"}, r.onEveryNode(r.readLogs)},
		{"exec", []string{"pods"}, r.onEveryNode(r.echo)},
		{"port-forward", []string{"pods"}, r.onEveryNode(r.forwardPort)},
		{"pod-to-pod", []string{"exec"}, r.podToPod(ipv4)},
		{"cluster-ip", []string{"exec"}, r.onEveryNode(r.callClusterIPs(&r.service))},
		{"node-port", []string{"exec"}, r.onEveryNode(r.callNodePort)},
		{"dns", []string{"exec"}, r.onEveryNode(r.resolve(&r.service))},
	}
	if r.Metrics {
		list = append(list, check{"metrics", []string{"nodes"}, r.nodesMeasured})
	}
	if r.NoPolicies == "" {
		list = append(list, check{policyCheckName, []string{"exec"}, lazily(func() step {
			return policyCheck{r.client.NetworkingV1().NetworkPolicies(r.namespace), r.remote, r.guarded}.steps(r.pods[0], r.pods[1])
		})})
	}
	for _, class := range r.RuntimeClasses {
		list = append(list, r.runtimeCheck(class))
	}
	if r.DualStack {
		list = append(list, check{"dual-stack", []string{"exec"}, r.dualStack()})
	}
	if r.LocalVolumes {
		list = append(list, r.localVolumeCheck())
	}
	if r.Ingress {
		list = append(list, r.ingressChecks()...)
	}
	if r.LoadBalancer {
		list = append(list, check{"load-balancer", []string{"exec"}, r.loadBalancer()})
	}
	if r.Storage {
		list = append(list, r.storageChecks()...)
	}
	if r.Storage && r.Snapshots {
		list = append(list, r.snapshotChecks()...)
	}
	return list
}

// run is one validation of a cluster.
type run struct {
	Config
	client    kubernetes.Interface
	snapshots snapshotclient.SnapshotV1Interface
	remote    remote
	namespace string
	logLock   sync.Mutex

	// Each of these is set by one check, and read only by those that need it.
	nodes            []node
	pods             []pod
	guarded          pod
	service          service
	storageNodes     [2]node
	namespaceStarted bool
}

// Run makes all checks, and cleans up after them even if ctx is cancelled.
func Run(ctx context.Context, c Config) Report {
	client, remote, err := connect(c)
	var snapshots snapshotclient.SnapshotV1Interface
	if err == nil {
		snapshots, err = connectSnapshots(c.REST)
	}
	if err != nil {
		return Report{Results: []Result{{Name: "connect", Err: err}}}
	}
	r := newRun(c, client, remote)
	r.snapshots = snapshots
	return r.all(ctx)
}

func connect(c Config) (kubernetes.Interface, remote, error) {
	if c.REST == nil || c.Image == "" || c.DNSDomain == "" {
		return nil, nil, errors.New("cannot check a cluster without its credentials, its DNS domain and the toolbox image")
	}
	config := rest.CopyConfig(c.REST)
	// The timeout grows with CheckTimeout. On a slow node, retries of calls that timed out would crowd out those that
	// could finish.
	config.QPS, config.Burst, config.Timeout = 100, 200, max(callTimeout, c.CheckTimeout/6)
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot make an API client: %w", err)
	}
	return client, liveCluster{config, client}, nil
}

func newRun(c Config, client kubernetes.Interface, remote remote) *run {
	c.CheckTimeout = cmp.Or(max(c.CheckTimeout, 0), 2*time.Minute)
	return &run{Config: c, client: client, remote: remote, namespace: owner + "-" + rand.String(5)}
}

func (r *run) all(ctx context.Context) Report {
	type outcome struct {
		done chan struct{}
		*Result
	}
	list := r.checks()
	results := make([]Result, len(list))
	outcomes := map[string]outcome{}
	for i, c := range list {
		outcomes[c.name] = outcome{make(chan struct{}), &results[i]}
	}
	var group sync.WaitGroup
	for _, c := range list {
		group.Go(func() {
			own := outcomes[c.name]
			defer close(own.done)
			var skipped string
			for _, name := range c.needs {
				needed := outcomes[name]
				<-needed.done
				if needed.Err != nil {
					skipped = cmp.Or(skipped, "check "+name+" failed")
				}
				skipped = cmp.Or(skipped, needed.Skipped)
			}
			if skipped != "" {
				*own.Result = Result{Name: c.name, Skipped: skipped}
				r.logf("%s: skipped because %s", c.name, skipped)
				return
			}
			*own.Result = r.perform(ctx, c, r.CheckTimeout)
		})
	}
	group.Wait()
	if r.NoPolicies != "" {
		results = append(results, Result{Name: policyCheckName, Skipped: r.NoPolicies, Inapplicable: true})
		r.logf("%s: skipped because %s", policyCheckName, r.NoPolicies)
	}
	if !r.Storage {
		const why = "the cluster has no Ceph"
		for _, c := range r.storageChecks() {
			results = append(results, Result{Name: c.name, Skipped: why, Inapplicable: true})
		}
		r.logf("storage: skipped because %s", why)
	}
	if r.namespaceStarted {
		results = append(results, r.perform(context.WithoutCancel(ctx), check{name: "clean-up", try: r.cleanUp()}, cleanUpTimeout))
	}
	return Report{Results: results}
}

func (r *run) perform(ctx context.Context, c check, timeout time.Duration) Result {
	start := time.Now()
	err := retry(ctx, timeout, c.try, func(cause error) { r.logf("%s: waiting: %s", c.name, summary(cause)) })
	result := Result{Name: c.name, Duration: time.Since(start), Err: err}
	if err != nil {
		r.logf("%s: failed: %s", c.name, summary(err))
	} else {
		r.logf("%s: passed in %.1fs", c.name, result.Duration.Seconds())
	}
	return result
}

func (r *run) logf(format string, args ...any) {
	if r.Log == nil {
		return
	}
	r.logLock.Lock()
	defer r.logLock.Unlock()
	r.Log(fmt.Sprintf(format, args...))
}

// summary fits an error that has a line for each cause on one line.
func summary(err error) string {
	first, rest, more := strings.Cut(err.Error(), "\n")
	if !more {
		return first
	}
	return fmt.Sprintf("%s (and %d more)", first, strings.Count(rest, "\n")+1)
}
