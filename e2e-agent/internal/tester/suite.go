package tester

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"coven/e2e-agent/internal/standin"
	"coven/e2e-agent/internal/upstream"
	"coven/shared/agent/api"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/payload"
)

const callTimeout = 20 * time.Second

// suiteRun is a run of upstream's tests, with all that comes before and after.
type suiteRun struct {
	upstream.Run
	// from is the folder of the payload that has the suite.
	from string
	// address is where this machine can serve stand-ins; it is zero for a cluster that Coven did not make.
	address netip.Addr
	log     func(string)
}

func (r suiteRun) do(ctx context.Context) (results api.Results, err error) {
	client, err := clientOf(r.Kubeconfig)
	if err != nil {
		return nil, err
	}
	server, err := client.Discovery().ServerVersion()
	if err != nil {
		return nil, fmt.Errorf("cannot reach the cluster: %w", err)
	}
	if r.Suite, err = openSuite(r.from, server.GitVersion); err != nil {
		return nil, err
	}
	if r.Args.Suite() == catalog.Storage {
		if r.Drivers, err = upstream.FindDrivers(ctx, client); err != nil {
			return nil, err
		}
	}
	images, err := r.chooseImages(ctx, client)
	if err != nil {
		return nil, err
	}
	if images == catalog.StandInImages {
		r.log("bringing the stand-in images to the nodes")
		var stop func() error
		if r.StandIns, stop, err = standin.Serve(ctx, client, r.Suite, r.address); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, stop()) }()
	}
	if r.Nodes, err = upstream.CountNodes(ctx, client); err != nil {
		return nil, err
	}
	r.log(fmt.Sprintf("running e2e.test %s on Kubernetes %s, %d at once, with %s images", r.Suite.Kubernetes, server.GitVersion, r.Processes(), images))
	report, err := r.Do(ctx)
	results = counts(report.Passed, len(report.Failed), report.Skipped())
	results[catalog.ParamImages], results["version"] = string(images), r.Suite.Kubernetes
	if len(report.Failed) > 0 {
		results["failed-tests"] = strings.Join(report.Failed, "\n")
	}
	for key, name := range map[string]string{catalog.ResultLog: upstream.LogFile, catalog.ResultJUnit: upstream.JUnitFile} {
		if path := filepath.Join(r.Dir, name); host.Exists(path) {
			results[key] = path
		}
	}
	return results, err
}

func counts(passed, failed, skipped int) api.Results {
	return api.Results{"passed": strconv.Itoa(passed), "failed": strconv.Itoa(failed), "skipped": strconv.Itoa(skipped)}
}

func describe(p upstream.Progress) string {
	return fmt.Sprintf("%d/%d %s", p.Passed+p.Failed, p.Total, p.Line)
}

func clientOf(kubeconfig string) (kubernetes.Interface, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("cannot use the kubeconfig: %w", err)
	}
	config.Timeout = callTimeout
	return kubernetes.NewForConfig(config)
}

// openSuite verifies the suite, and that it is of the cluster's version.
func openSuite(dir, cluster string) (*payload.Payload, error) {
	fix := fmt.Sprintf(`build one of Kubernetes %s with "coven payload build --with %s,%s", and give it with --payload, or under Juju as the %s resource`,
		cluster, payload.Suite, payload.StandIns, catalog.PayloadResource)
	suite, err := payload.Open(dir)
	switch {
	case errors.Is(err, os.ErrNotExist) || err == nil && !suite.HasSuite():
		return nil, fmt.Errorf("%s holds no payload with upstream's tests; %s", dir, fix)
	case err != nil:
		return nil, err
	case !payload.SameMinor(suite.Kubernetes, cluster):
		return nil, fmt.Errorf("the payload with upstream's tests is of Kubernetes %s; %s", suite.Kubernetes, fix)
	}
	for _, f := range suite.ForRole(catalog.E2E) {
		if err := suite.Verify(f); err != nil {
			return nil, err
		}
	}
	return suite, nil
}

func (r suiteRun) chooseImages(ctx context.Context, client kubernetes.Interface) (catalog.Images, error) {
	lacking := fmt.Errorf("the payload has no stand-in images; build it with --with %s,%s", payload.Suite, payload.StandIns)
	switch images := r.Args.Images(); {
	case images == catalog.StandInImages && !r.Suite.HasStandIns():
		return "", lacking
	case images != catalog.AutoImages:
		return images, nil
	case !r.address.IsValid():
		return catalog.OfficialImages, nil
	}
	image, err := upstream.SmallestImage(ctx, r.Suite)
	if err != nil {
		return "", err
	}
	r.log("trying whether a node can pull " + image)
	obstacle, err := standin.TryPull(ctx, client, r.address, image)
	switch {
	case err != nil || obstacle == "":
		return catalog.OfficialImages, err
	case !r.Suite.HasStandIns():
		return "", fmt.Errorf("the official images are out of reach (%s), and %w", obstacle, lacking)
	}
	r.log("the official images are out of reach: " + obstacle)
	return catalog.StandInImages, nil
}
