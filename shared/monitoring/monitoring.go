// Package monitoring has what Prometheus and Grafana need to watch a cluster: the list of
// targets, the scrape configuration, the alert rules and the dashboard.
package monitoring

import (
	_ "embed"
	"fmt"
	"slices"
	"strings"

	"coven/shared/catalog"
	"coven/shared/ledger"
)

//go:embed rules.yml
var rules string

// modelRules has MODEL in place of a model's name.
//
//go:embed model-rules.yml
var modelRules string

// Rules returns the alert rules, as a Prometheus rule file.
func Rules() []byte { return []byte(rules) }

// ReaderOf returns the listed reader whose name in Kubernetes a certificate has.
func ReaderOf(l ledger.Ledger, user string) (reader string, listed bool) {
	for _, reader := range l.Spec.MetricsReaders() {
		if l.Access.ReaderIdentity(reader) == user {
			return reader, true
		}
	}
	return "", false
}

// ChooseReader checks that the ledger lists a reader. With no name given, it returns the only one.
func ChooseReader(l ledger.Ledger, name string) (string, error) {
	readers := l.Spec.MetricsReaders()
	switch {
	case len(readers) == 0:
		return "", fmt.Errorf("the cluster's metrics are closed; open them with: %s",
			l.Command("config "+l.Spec.MasterApp()+" "+catalog.OptMetricsReaders+"=prometheus"))
	case name == "" && len(readers) == 1:
		return readers[0], nil
	case name == "":
		return "", fmt.Errorf("%s lists %s; name the reader that is meant", catalog.OptMetricsReaders, strings.Join(readers, ", "))
	case !slices.Contains(readers, name):
		return "", fmt.Errorf("%s lists %s, and not %.60q; choose one of those, or add the name to the option", catalog.OptMetricsReaders, strings.Join(readers, ", "), name)
	}
	return name, nil
}
