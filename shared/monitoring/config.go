package monitoring

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/ledger"
	"coven/shared/pki"
)

const (
	rulesFile     = "coven-rules.yml"
	dashboardFile = "coven-dashboard.json"
	// interval is that of scraping, of evaluating the rules and of asking for the targets.
	interval = "15s"
)

type prometheusConfig struct {
	Global struct {
		ScrapeInterval     string `json:"scrape_interval"`
		EvaluationInterval string `json:"evaluation_interval"`
	} `json:"global"`
	RuleFiles     []string       `json:"rule_files"`
	ScrapeConfigs []scrapeConfig `json:"scrape_configs"`
}

type scrapeConfig struct {
	JobName   string          `json:"job_name"`
	TLS       tlsConfig       `json:"tls_config"`
	Discovery []httpDiscovery `json:"http_sd_configs"`
}

type httpDiscovery struct {
	URL             string    `json:"url"`
	RefreshInterval string    `json:"refresh_interval"`
	TLS             tlsConfig `json:"tls_config"`
}

type tlsConfig struct {
	CAFile   string `json:"ca_file"`
	CertFile string `json:"cert_file"`
	KeyFile  string `json:"key_file"`
}

// ConfigPath is the path of Prometheus's configuration among the Files in dir.
func ConfigPath(dir, model string) string { return filepath.Join(dir, "prometheus-"+model+".yml") }

// Files returns all that a reader needs, to be written in dir. The configuration names the other files by
// relative paths, so the folder can be moved. Several models can share one folder.
func Files(dir string, l ledger.Ledger, reader pki.Credential) ([]host.File, error) {
	name := "coven-" + l.Model
	modelRulesFile := name + ".rules.yml"
	tls := tlsConfig{CAFile: name + ".ca.crt", CertFile: name + ".crt", KeyFile: name + ".key"}
	scrape := scrapeConfig{JobName: name, TLS: tls}
	for _, address := range discoveryAddresses(l) {
		url := "https://" + netip.AddrPortFrom(address, catalog.ForRole(catalog.Master).Ports.MetricsProxy).String() + TargetsPath
		scrape.Discovery = append(scrape.Discovery, httpDiscovery{URL: url, RefreshInterval: interval, TLS: tls})
	}
	config := prometheusConfig{RuleFiles: []string{rulesFile, modelRulesFile}, ScrapeConfigs: []scrapeConfig{scrape}}
	config.Global.ScrapeInterval, config.Global.EvaluationInterval = interval, interval
	text, err := yaml.Marshal(config)
	if err != nil {
		return nil, fmt.Errorf("cannot encode Prometheus's configuration: %w", err)
	}
	dashboard, err := Dashboard()
	if err != nil {
		return nil, err
	}
	return []host.File{
		host.Public(filepath.Join(dir, tls.CAFile), []byte(reader.CA)),
		host.Public(filepath.Join(dir, tls.CertFile), []byte(reader.Certificate)),
		host.Secret(filepath.Join(dir, tls.KeyFile), []byte(reader.Key)),
		host.Public(filepath.Join(dir, rulesFile), Rules()),
		host.Public(filepath.Join(dir, modelRulesFile), []byte(strings.ReplaceAll(modelRules, "MODEL", l.Model))),
		host.Public(filepath.Join(dir, dashboardFile), dashboard),
		host.Public(ConfigPath(dir, l.Model), text),
	}, nil
}

// discoveryAddresses lists where Prometheus asks for the targets. It merges the answers, so any one master is enough.
// But it keeps the last answer of a master that has gone, so an address that outlives the masters is better.
func discoveryAddresses(l ledger.Ledger) (addresses []netip.Addr) {
	if vip := l.Spec.Cluster().APIVIP; vip.IsValid() {
		return []netip.Addr{vip}
	}
	for _, g := range l.Masters() {
		if g.Alive() {
			addresses = append(addresses, g.Address)
		}
	}
	return addresses
}
