package controlplane

import (
	"crypto/tls"
	"fmt"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/catalog"
	"coven/shared/monitoring"
	"coven/shared/node/metricsproxy"
)

// MetricsProxy makes a master's metrics proxy.
func MetricsProxy(u *agent.Unit, holder *secrets.Holder) *metricsproxy.Proxy {
	// The agent's own certificate is one that the controllers accept without asking the API, so they can be scraped while that is down.
	own := func(issuer func(*authority.Authority) authority.Issuer) func() (*tls.Certificate, error) {
		return func() (*tls.Certificate, error) {
			keys, err := holder.Keys()
			if err != nil {
				return nil, err
			}
			credential, err := issuer(keys.Authority()).Own()
			if err != nil {
				return nil, err
			}
			pair, err := tls.X509KeyPair([]byte(credential.Certificate), []byte(credential.Key))
			return &pair, err
		}
	}
	ofKubernetes := own(func(a *authority.Authority) authority.Issuer { return a.Kubernetes })
	ofEtcd := own(func(a *authority.Authority) authority.Issuer { return a.Etcd })
	return metricsproxy.New(u, ServingCredential,
		metricsproxy.Source{Job: monitoring.ControllerManager, Address: controllerManagerAddress, Certificate: ofKubernetes},
		metricsproxy.Source{Job: monitoring.Scheduler, Address: schedulerAddress, Certificate: ofKubernetes},
		// etcd's extra arguments can move its port for metrics, but not this one.
		metricsproxy.Source{Job: monitoring.Etcd, Address: fmt.Sprintf("127.0.0.1:%d", catalog.EtcdClientPort), Certificate: ofEtcd},
		metricsproxy.KubeProxy,
	)
}
