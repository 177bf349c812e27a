package build

import (
	"fmt"
	"slices"
	"strings"

	"coven/shared/payload"
)

const metricsServerModule = "sigs.k8s.io/metrics-server"

// optionalPart is a set of files that a payload holds only on request.
type optionalPart struct {
	name    string
	outputs func(from modules) ([]output, error)
}

var optionalParts = []optionalPart{{payload.MetricsServer, metricsServer}, {payload.Suite, suite}, {payload.StandIns, standIns}}

// OptionalParts lists the names that Variant.With takes.
func OptionalParts() []string {
	var names []string
	for _, part := range optionalParts {
		names = append(names, part.name)
	}
	return names
}

// optionalOutputs keeps to the order of optionalParts, so that neither the order
// of the names nor a repeated one changes the payload.
func optionalOutputs(names []string, from modules) ([]output, error) {
	for _, name := range names {
		if !slices.Contains(OptionalParts(), name) {
			return nil, fmt.Errorf("there is no optional part %q; choose from: %s", name, strings.Join(OptionalParts(), ", "))
		}
	}
	var all []output
	for _, part := range optionalParts {
		if !slices.Contains(names, part.name) {
			continue
		}
		outputs, err := part.outputs(from)
		if err != nil {
			return nil, err
		}
		all = append(all, outputs...)
	}
	return all, nil
}

// metricsServer keeps the Kubernetes libraries of its own release, whose type
// names its generated OpenAPI definitions use.
func metricsServer(modules) ([]output, error) {
	m, p, err := metricsServerPins.read()
	if err != nil {
		return nil, err
	}
	version := p.versions[metricsServerModule]
	m.Flags = goFlags(sharedTags, "-X k8s.io/client-go/pkg/version.gitVersion="+version)
	server := &program{Name: payload.MetricsServer, Module: m, Package: metricsServerModule + "/cmd/metrics-server"}
	return []output{archive(payload.UseNode, server, image{Name: payload.ImageName(server.Name, version), User: nonRoot})}, nil
}
