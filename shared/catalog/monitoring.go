package catalog

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// OptMetricsReaders names who may scrape the metrics of Kubernetes' own components.
const OptMetricsReaders = "metrics-readers"

// The action that writes a scraper's files, and its parameter.
const (
	ActGetMonitoringConfig = "get-monitoring-config"
	ParamReader            = "reader"
)

var monitoringOptions = []Option{{
	Name: OptMetricsReaders,
	Description: "Names of your choice, such as prometheus, for those who may scrape the control plane, etcd, the kubelets and kube-proxy. " +
		"Each gets a certificate of its own, which counts while its name is listed. A change restarts nothing.",
	parse: into(ParseMetricsReaders, func(s *Settings, v []string) { s.MetricsReaders = v }),
}}

var monitoringActions = []Action{{
	Name:        ActGetMonitoringConfig,
	Description: "Write Prometheus's configuration, a reader's certificate, the alert rules and the dashboard to a root-only folder, and return its path.",
	Params:      []Param{{Name: ParamReader, Type: String, Description: "One of the names in " + OptMetricsReaders + ". It is needed only if there are several."}},
}}

// A reader's name must fit, with its prefix, in the 64 characters of a certificate's common name.
var readerName = regexp.MustCompile(`^[a-z0-9]([a-z0-9-]{0,38}[a-z0-9])?$`)

// ParseMetricsReaders returns the names in order, each once.
func ParseMetricsReaders(s string) ([]string, error) {
	names := items(s)
	for _, name := range names {
		// Taken as a name, "false" would open what it is meant to close.
		if _, err := ParseBool(name); err == nil || strings.EqualFold(name, "none") {
			return nil, fmt.Errorf("%q is not a reader's name; give a name such as prometheus, or leave the option empty to keep the metrics closed", name)
		}
		if !readerName.MatchString(name) {
			return nil, fmt.Errorf("%q is not a reader's name; use up to 40 lower-case letters, digits and inner dashes, and separate names with spaces", name)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}
