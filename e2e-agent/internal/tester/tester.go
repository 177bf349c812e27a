// Command e2e-agent validates a cluster with real pods.
package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"time"

	"k8s.io/client-go/rest"

	"coven/e2e-agent/internal/checks"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/node/apiproxy"
	"coven/shared/payload"
	"coven/shared/pki"
	"coven/shared/relation"
)

func main() { os.Exit(agent.Main(catalog.E2E, role)) }

type tester struct{ *agent.Unit }

func role(u *agent.Unit) agent.Role {
	t := tester{u}
	return agent.Role{
		Phases: []phase.Phase{
			{Name: "discovery", Summary: "Learn the cluster from the kube-control relation", Run: discovery},
			{Name: "credentials", Summary: "Have a master sign an administrator's certificate", Run: t.credentials},
		},
		Actions: map[string]agent.Action{catalog.ActTest: t.test},
	}
}

func discovery(_ context.Context, p *phase.Pass) error {
	if err := agent.Related(p); err != nil {
		return err
	}
	_, err := agent.Control(p)
	return err
}

func (t tester) credentials(ctx context.Context, p *phase.Pass) error {
	_, err := t.Renew(ctx, p, api.Admin, t.Client.Signer(p.View))
	p.Message = "Ready to test"
	return err
}

func (t tester) test(ctx context.Context, args catalog.Args, log func(string)) (api.Results, error) {
	v := t.Store.View()
	if s := v.Records[t.Name].Status; s.State != relation.Active {
		return nil, fmt.Errorf("%s is not ready to test: %s", t.Name, s.Message)
	}
	config, err := connect(ctx, v, t.Credential(api.Admin))
	if err != nil {
		return nil, err
	}
	var nodes []string
	for _, g := range v.Nodes() {
		if g.Life == relation.Alive && v.Spec.Controlled(g.Unit.App()) {
			nodes = append(nodes, g.Node)
		}
	}
	report := checks.Run(ctx, checks.Config{
		REST: config, Image: payload.ToolboxImage, DNSDomain: v.Spec.Cluster().DNSDomain, Nodes: nodes,
		Storage: v.Spec.WantsCeph(), CheckTimeout: args.Seconds(catalog.ParamCheckTimeout), Log: log,
	})
	passed, failed, skipped := report.Counts()
	path := t.Path("results", "junit-"+time.Now().UTC().Format("20060102-150405")+".xml")
	results := api.Results{"passed": strconv.Itoa(passed), "failed": strconv.Itoa(failed), "skipped": strconv.Itoa(skipped), "junit": path}
	junit, err := report.JUnit()
	if err == nil {
		err = host.Public(path, junit).Write()
	}
	return results, errors.Join(report.Err(), err)
}

// connect picks an API server that is ready. An e2e unit is no node, and has no
// local proxy.
func connect(ctx context.Context, v relation.View, c pki.Credential) (*rest.Config, error) {
	trust, err := pki.Trust(c.CA)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trust, DisableKeepAlives: true}}
	servers := v.APIServers()
	var causes []error
	for _, i := range rand.Perm(len(servers)) {
		err := apiproxy.Probe(ctx, client, servers[i].String())
		if err == nil {
			return &rest.Config{
				Host:            "https://" + servers[i].String(),
				TLSClientConfig: rest.TLSClientConfig{CAData: []byte(c.CA), CertData: []byte(c.Certificate), KeyData: []byte(c.Key)},
			}, nil
		}
		causes = append(causes, fmt.Errorf("%s: %w", servers[i], api.Cause(err)))
	}
	return nil, fmt.Errorf("no API server is ready: %w", errors.Join(causes...))
}
