package master

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/pki"
)

const servingCert = "apiserver"

// certsIdentity is all that makes new keys necessary. Flags and versions have no
// part in it, and the operator's names for the API only where withNames is set.
func certsIdentity(p *phase.Pass, withNames bool) string {
	c := p.Cluster
	identity := fmt.Sprintln(p.View.Model, p.Self.Node, p.Self.Address, c.ServiceRange, c.DNSDomain, p.Series())
	if withNames {
		identity += fmt.Sprintln(c.APIEndpoint.Host, c.ExtraSANs)
	}
	return identity
}

func certsJob(p *phase.Pass, phases ...string) (kubeadm.Job, error) {
	pl, err := node.Payload(p.Setup.ControlPlane)
	if err != nil {
		return kubeadm.Job{}, err
	}
	return kubeadm.Job{
		Kubeadm: pl.Path("bin/kubeadm"), Phases: phases, CertificateLife: p.Spec.CertificateLife(),
		Config:   kubeadm.New(p.View.Model, p.Cluster, pl.Manifest, p.Self.Node, p.Self.Address),
		Identity: certsIdentity(p, slices.Contains(phases, "certs "+servingCert)),
	}, nil
}

// generate returns the output of kubeadm phases that sign with the authorities.
func (m *master) generate(ctx context.Context, p *phase.Pass, stage *kubeadm.Stage, phases ...string) (kubeadm.Files, error) {
	held, err := m.need()
	if err != nil {
		return nil, err
	}
	job, err := certsJob(p, phases...)
	if err != nil {
		return nil, err
	}
	job.Given = held.PKI
	return stage.Files(ctx, job, p.DryRun)
}

// certFiles returns the certificates and keys, by their paths under kubeadm.Dir.
// The API server's own is made apart, so that a new name for it leaves etcd alone.
func (m *master) certFiles(ctx context.Context, p *phase.Pass) (kubeadm.Files, error) {
	all, err := m.generate(ctx, p, &m.certs, "certs all")
	if err != nil {
		return nil, err
	}
	serving, err := m.generate(ctx, p, &m.serving, "certs "+servingCert)
	files := kubeadm.Files{}
	for _, staged := range []kubeadm.Files{all, serving} {
		for name, data := range staged {
			files["pki/"+name] = data
		}
	}
	return files, err
}

// kubeconfigFiles leaves out the kubelet's, which every node gets the same way,
// and the super-admin's, whose rights could never be taken back.
func (m *master) kubeconfigFiles(ctx context.Context, p *phase.Pass) (kubeadm.Files, error) {
	staged, err := m.generate(ctx, p, &m.kubeconfigs, "kubeconfig admin", "kubeconfig controller-manager", "kubeconfig scheduler")
	if err != nil {
		return nil, err
	}
	if maps.EqualFunc(staged, m.proxied.from, bytes.Equal) {
		return m.proxied.files, nil
	}
	files := kubeadm.Files{}
	for name, data := range staged {
		if !strings.HasSuffix(name, ".conf") {
			continue
		}
		if files[name], err = viaProxy(data); err != nil {
			return nil, fmt.Errorf("cannot read the %s that kubeadm wrote: %w", name, err)
		}
	}
	m.proxied.from, m.proxied.files = staged, files
	return files, nil
}

// viaProxy has the controllers keep their leases, and so keep running, while
// their own master's API server restarts. An upgrade moves them after every API server.
func viaProxy(kubeconfig []byte) ([]byte, error) {
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	for _, cluster := range config.Clusters {
		cluster.Server = "https://" + kubeadm.ProxyAddress()
	}
	return clientcmd.Write(*config)
}

func install(p *phase.Pass, files kubeadm.Files) error {
	for _, name := range slices.Sorted(maps.Keys(files)) {
		file := host.Secret(filepath.Join(kubeadm.Dir, name), files[name])
		if strings.HasSuffix(name, ".crt") {
			file = host.Public(file.Path, file.Data)
		}
		if err := p.Write(file); err != nil {
			return err
		}
	}
	return nil
}

func (m *master) installCerts(ctx context.Context, p *phase.Pass) error {
	files, err := m.certFiles(ctx, p)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if cert, err := pki.Parse(string(files[name])); err == nil {
			m.Holds(p, strings.TrimSuffix(strings.TrimPrefix(name, "pki/"), ".crt"), cert)
		}
	}
	return install(p, files)
}

func (m *master) installKubeconfigs(ctx context.Context, p *phase.Pass) error {
	files, err := m.kubeconfigFiles(ctx, p)
	if err != nil {
		return err
	}
	return install(p, files)
}
