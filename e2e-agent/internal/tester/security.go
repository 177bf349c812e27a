package tester

import (
	"context"
	"errors"
	"path/filepath"
	"strconv"
	"strings"

	"coven/e2e-agent/internal/security"
	"coven/e2e-agent/internal/upstream"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/inspect"
	"coven/shared/ledger"
)

const securityReportFile = "security.txt"

func (t *tester) runSecurity(ctx context.Context, args catalog.Args, dir string, log func(string)) (api.Results, error) {
	v, config, err := t.ownCluster(ctx)
	if err != nil {
		return nil, err
	}
	cluster, err := security.Observer{
		REST: config, Units: v.Nodes(), Timeout: args.Seconds(catalog.ParamCheckTimeout), Log: log,
		Expected: func(g ledger.Grant) bool { return g.Alive() && v.Spec.Controlled(g.Unit.App()) },
		Inspect: func(ctx context.Context, g ledger.Grant) (inspect.Node, error) {
			return inspect.Ask(ctx, t.unit.Client, api.PeerOf(g))
		},
	}.Observe(ctx)
	if err != nil {
		return nil, err
	}
	// The profile only decides which findings fail the run. No check reads an option.
	report := security.Judge(cluster, v.Spec.ControlPlane().Profile)
	for line := range strings.Lines(report.Brief()) {
		log(strings.TrimSuffix(line, "\n"))
	}
	failed := report.Names(security.Failed)
	results := counts(len(report.Names(security.Passed)), len(failed), len(report.Names(security.Incomplete)))
	results["advice"], results[catalog.OptProfile] = strconv.Itoa(len(report.Names(security.Advice))), string(report.Profile)
	if len(failed) > 0 {
		results["failed-tests"] = strings.Join(failed, "\n")
	}
	results[catalog.ResultLog], results[catalog.ResultJUnit] = filepath.Join(dir, securityReportFile), filepath.Join(dir, upstream.JUnitFile)
	junit, err := report.JUnit()
	return results, errors.Join(report.Err(), err,
		host.Secret(results[catalog.ResultLog], []byte(report.Full())).Write(), host.Secret(results[catalog.ResultJUnit], junit).Write())
}
