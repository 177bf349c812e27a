package controlplane

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/tools/clientcmd"

	"coven/master-agent/internal/authority"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/pki"
)

// Certs makes and installs the control plane's certificates and kubeconfigs.
type Certs struct {
	Credentials *agent.Credentials
	Secrets     *secrets.Holder

	certs, serving, kubeconfigs kubeadm.Stage
	// proxied caches the kubeconfigs as viaProxy rewrote them.
	proxied struct {
		from, files kubeadm.Files
		ca          string
	}
}

// AuthoritiesJob is the run of kubeadm that makes a new cluster's authorities.
func AuthoritiesJob(p *phase.Pass) (kubeadm.Job, error) {
	job, err := certsJob(p, "certs all")
	job.AuthorityLife = p.Spec.Master().Settings().AuthorityLife
	return job, err
}

const (
	servingCert = "apiserver"
	signerFile  = "pki/" + authority.SignerFile
)

// certsIdentity lists all that makes new keys necessary. Flags and versions are not part
// of it. The operator's extra names for the API are part of it only if withNames is set.
func certsIdentity(p *phase.Pass, withNames bool) string {
	c := p.Cluster
	// The API's Service has an address of the first range only, so a further range makes no new keys.
	identity := fmt.Sprintln(p.View.Model, p.Self.Node, p.Self.Address, c.ServiceRanges.First(), c.DNSDomain, p.Series())
	if withNames {
		identity += fmt.Sprintln(c.APIEndpoint.Host, c.ExtraSANs)
	}
	if withNames && c.APIVIP.IsValid() {
		identity += fmt.Sprintln(c.APIVIP)
	}
	return identity
}

func certsJob(p *phase.Pass, phases ...string) (kubeadm.Job, error) {
	pl, err := node.OpenPayload(p.Setup.ControlPlane)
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
func generate(ctx context.Context, p *phase.Pass, a *authority.Authority, stage *kubeadm.Stage, phases ...string) (kubeadm.Files, error) {
	job, err := certsJob(p, phases...)
	if err != nil {
		return nil, err
	}
	job.Given = a.Signing
	return stage.Files(ctx, job, p.DryRun)
}

// certFiles returns the certificates and keys, by their paths under kubeadm.Dir.
// The API server's own is made apart, so that a new name for it leaves etcd alone.
func (c *Certs) certFiles(ctx context.Context, p *phase.Pass) (kubeadm.Files, error) {
	a, err := c.Secrets.Rendered(ctx, p)
	if err != nil {
		return nil, err
	}
	all, err := generate(ctx, p, a, &c.certs, "certs all")
	if err != nil {
		return nil, err
	}
	serving, err := generate(ctx, p, a, &c.serving, "certs "+servingCert)
	files := kubeadm.Files{}
	for _, staged := range []kubeadm.Files{all, serving, a.Trust} {
		for name, data := range staged {
			files["pki/"+name] = data
		}
	}
	name := "pki/" + servingCert + ".crt"
	files[name] = slices.Concat(files[name], []byte(a.Kubernetes.Chain()))
	return files, err
}

// kubeconfigFiles leaves out the kubelet's, which every node gets the same way,
// and the super-admin's, whose rights could never be taken back.
func (c *Certs) kubeconfigFiles(ctx context.Context, p *phase.Pass) (kubeadm.Files, error) {
	a, err := c.Secrets.Rendered(ctx, p)
	if err != nil {
		return nil, err
	}
	staged, err := generate(ctx, p, a, &c.kubeconfigs, "kubeconfig admin", "kubeconfig controller-manager", "kubeconfig scheduler")
	if err != nil {
		return nil, err
	}
	if c.proxied.ca == a.Kubernetes.PEM && maps.EqualFunc(staged, c.proxied.from, bytes.Equal) {
		return c.proxied.files, nil
	}
	files := kubeadm.Files{}
	for name, data := range staged {
		if !strings.HasSuffix(name, ".conf") {
			continue
		}
		if files[name], err = viaProxy(data, a.Kubernetes.PEM); err != nil {
			return nil, fmt.Errorf("cannot read the %s that kubeadm wrote: %w", name, err)
		}
	}
	c.proxied.from, c.proxied.files, c.proxied.ca = staged, files, a.Kubernetes.PEM
	return files, nil
}

// viaProxy points a kubeconfig at the node's API proxy. The controllers then keep their leases
// while their own master's API server restarts. An upgrade moves them after every API server.
func viaProxy(kubeconfig []byte, ca string) ([]byte, error) {
	config, err := clientcmd.Load(kubeconfig)
	if err != nil {
		return nil, err
	}
	for _, cluster := range config.Clusters {
		cluster.Server, cluster.CertificateAuthorityData = "https://"+kubeadm.ProxyAddress(), []byte(ca)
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

// Install is the phase that installs the certificates and keys.
func (c *Certs) Install(ctx context.Context, p *phase.Pass) error {
	files, err := c.certFiles(ctx, p)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if cert, err := pki.Parse(string(files[name])); err == nil && name != signerFile {
			c.Credentials.Track(p, strings.TrimSuffix(strings.TrimPrefix(name, "pki/"), ".crt"), cert)
		}
	}
	if files[signerFile] == nil {
		if err := p.Remove(filepath.Join(kubeadm.Dir, signerFile)); err != nil {
			return err
		}
	}
	return install(p, files)
}

// InstallKubeconfigs is the phase that installs the kubeconfigs.
func (c *Certs) InstallKubeconfigs(ctx context.Context, p *phase.Pass) error {
	files, err := c.kubeconfigFiles(ctx, p)
	if err != nil {
		return err
	}
	return install(p, files)
}
