// Package tester is the e2e role: it validates a cluster, and keeps the results.
package tester

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"coven/e2e-agent/internal/checks"
	"coven/e2e-agent/internal/standin"
	"coven/e2e-agent/internal/upstream"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
	"coven/shared/spec"
	"coven/templates/ingress"
	"coven/templates/localpath"
	"coven/templates/metallb"
	"coven/templates/metricsserver"
	"coven/templates/snapshots"
)

type tester struct {
	unit *agent.Unit
	// progress is set while a run is under way.
	progress atomic.Pointer[string]
}

// Role describes the e2e unit to the agent.
func Role(u *agent.Unit) agent.Role {
	t := &tester{unit: u}
	return agent.Role{
		Phases: []phase.Phase{
			{Name: "discovery", Summary: "Learn the cluster from the kube-control relation", Run: discovery},
			{Name: "credentials", Summary: "Have a master sign an administrator's certificate", Run: t.credentials},
			{Name: "last-run", Summary: "Show the run that is under way, or how the last one ended", Run: t.report},
			{Name: "leftovers", Summary: "Take out of the cluster what a run of upstream's tests may have left", Run: t.clearLeftovers},
			{Name: "rights", Summary: "Ask the masters for an administrator's rights during a run, and give them up after it", Run: t.askRights, Always: true},
		},
		Leave: []phase.Phase{
			{Name: "suite", Summary: "Remove upstream's tests", Run: func(_ context.Context, p *phase.Pass) error { return p.Remove(api.SuiteDir) }},
		},
		Actions:  map[string]agent.Action{catalog.ActTest: t.test},
		Routes:   []agent.Route{{Pattern: "GET " + api.ResultsPath, Allow: agent.Operators, Handle: t.sendResult}},
		Commands: []*cobra.Command{testCommand()},
	}
}

func discovery(_ context.Context, p *phase.Pass) error {
	if err := agent.Related(p); err != nil {
		return err
	}
	_, err := agent.Control(p)
	return err
}

// scratch is a folder that exists from the start of a run of upstream's tests until its leftovers are removed from the cluster.
func (t *tester) scratch() string { return t.unit.Path("scratch") }

func (t *tester) clearLeftovers(ctx context.Context, p *phase.Pass) error {
	if p.ByHand || t.progress.Load() != nil || !host.Exists(t.scratch()) {
		return nil
	}
	config, err := connect(ctx, p.View, t.unit.Credentials.Get(api.Admin))
	var client kubernetes.Interface
	if err == nil {
		client, err = kubernetes.NewForConfig(config)
	}
	if err == nil {
		err = standin.Clear(ctx, client, p.Self.Address)
	}
	if err != nil {
		p.Warn("cannot clear away after the last run: %v", err)
		return nil
	}
	return p.Remove(t.scratch())
}

func (t *tester) test(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
	if path := args[catalog.ParamKubeconfig]; path != "" && !filepath.IsAbs(path) {
		return nil, fmt.Errorf("%s=%q is not valid; give a path on the unit's machine that starts with /", catalog.ParamKubeconfig, path)
	}
	return t.recorded(args.Suite(), func(dir string) (api.Results, error) {
		switch args.Suite() {
		case catalog.BuiltIn:
			return t.runChecks(ctx, args, dir, log)
		case catalog.Security:
			return t.runSecurity(ctx, args, dir, log)
		}
		return t.runSuite(ctx, args, dir, log)
	})
}

func (t *tester) runChecks(ctx context.Context, args catalog.Args, dir string, log func(string)) (api.Results, error) {
	v, config, err := t.ownCluster(ctx)
	if err != nil {
		return nil, err
	}
	var nodes []string
	for _, g := range v.Nodes() {
		if g.Alive() && v.Spec.Controlled(g.Unit.App()) {
			nodes = append(nodes, g.Node)
		}
	}
	cluster := v.Spec.Cluster()
	report := checks.Run(ctx, checks.Config{
		Metrics: v.Spec.Addons().Runs(metricsserver.Addon),
		REST:    config, Image: payload.ToolboxImage, DNSDomain: cluster.DNSDomain, Nodes: nodes,
		NoPolicies: whyNoPolicies(cluster), DualStack: cluster.DualStack(), RuntimeClasses: v.Spec.RuntimeClasses(),
		LoadBalancer: v.Spec.Addons().Runs(metallb.Addon),
		LocalVolumes: v.Spec.Addons().Runs(localpath.Addon), Ingress: v.Spec.Addons().Runs(ingress.Addon),
		Snapshots: v.Spec.Addons().Runs(snapshots.Addon),
		Storage:   v.Spec.WantsCeph(), CheckTimeout: args.Seconds(catalog.ParamCheckTimeout), Log: log,
	})
	results := counts(report.Counts())
	junit, err := report.JUnit()
	if path := filepath.Join(dir, upstream.JUnitFile); err == nil {
		results[catalog.ResultJUnit], err = path, host.Public(path, junit).Write()
	}
	return results, errors.Join(report.Err(), err)
}

// whyNoPolicies is empty if Coven is meant to enforce NetworkPolicies.
func whyNoPolicies(c spec.Cluster) string {
	switch {
	case c.EnforcesPolicies():
		return ""
	case c.Backend == catalog.NoBackend:
		return fmt.Sprintf("%s is %s, so Coven enforces no policy", catalog.OptCNIBackend, catalog.NoBackend)
	}
	return "the masters' option " + catalog.OptNetworkPolicy + " is false"
}

func (t *tester) runSuite(ctx context.Context, args catalog.Args, dir string, log func(string)) (results api.Results, err error) {
	r := suiteRun{Run: upstream.Run{Args: args, Kubeconfig: args[catalog.ParamKubeconfig], Dir: dir, Scratch: t.scratch()}, from: api.SuiteDir, log: log}
	r.Progress = func(p upstream.Progress) {
		log(describe(p))
		t.show(fmt.Sprintf("%d of %d done, %d failed", p.Passed+p.Failed, p.Total, p.Failed))
	}
	// A pass that is clearing away after the run before must finish first.
	unlock, err := t.unit.Lock(ctx)
	if err != nil {
		return nil, err
	}
	err = os.MkdirAll(r.Scratch, 0o700)
	if unlock(); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(r.Scratch), os.Mkdir(r.Scratch, 0o700)) }()
	if r.Kubeconfig == "" {
		v, config, err := t.ownCluster(ctx)
		if err != nil {
			return nil, err
		}
		r.Kubeconfig, r.DNSDomain, r.address = filepath.Join(r.Scratch, "kubeconfig"), v.Spec.Cluster().DNSDomain, t.unit.Replica.Grant().Address
		if err := writeKubeconfig(r.Kubeconfig, config); err != nil {
			return nil, err
		}
	}
	return r.do(ctx)
}

func writeKubeconfig(path string, c *rest.Config) error {
	const name = "coven"
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: c.Host, CertificateAuthorityData: c.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {ClientCertificateData: c.CertData, ClientKeyData: c.KeyData}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}
