package master

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/pki"
	"coven/shared/relation"
)

const etcdPod = "etcd"

// podInputs lists what each static pod reads as it starts, by path prefix under
// kubeadm.Dir. Their digest is in its manifest, so it restarts when they change.
var podInputs = map[string][]string{
	etcdPod:                   {"pki/etcd/"},
	"kube-apiserver":          {"pki/apiserver", "pki/ca.crt", "pki/etcd/ca.crt", "pki/front-proxy-c", "pki/sa."},
	"kube-controller-manager": {"controller-manager.conf", "pki/ca.", "pki/front-proxy-ca.crt", "pki/sa.key"},
	"kube-scheduler":          {"scheduler.conf"},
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

// certsJob leaves out flags, which have no part in a certificate.
func certsJob(p *phase.Pass, phases ...string) (kubeadm.Job, error) {
	pl, err := node.Payload(p.Setup.ControlPlane)
	if err != nil {
		return kubeadm.Job{}, err
	}
	cfg := kubeadm.New(p.View.Model, p.Cluster, pl.Manifest, p.Self.Node, p.Self.Address)
	return kubeadm.Job{Kubeadm: pl.Path("bin/kubeadm"), Config: cfg, Phases: phases}, nil
}

// certFiles returns the certificates and keys, by their paths under kubeadm.Dir.
func (m *master) certFiles(ctx context.Context, p *phase.Pass) (kubeadm.Files, error) {
	staged, err := m.generate(ctx, p, &m.certs, "certs all")
	files := kubeadm.Files{}
	for name, data := range staged {
		files["pki/"+name] = data
	}
	return files, err
}

// kubeconfigFiles leaves out the kubelet's, which every node gets the same way,
// and the super-admin's, whose rights could never be taken back.
func (m *master) kubeconfigFiles(ctx context.Context, p *phase.Pass) (kubeadm.Files, error) {
	staged, err := m.generate(ctx, p, &m.kubeconfigs, "kubeconfig admin", "kubeconfig controller-manager", "kubeconfig scheduler")
	files := maps.Clone(staged)
	maps.DeleteFunc(files, func(name string, _ []byte) bool { return !strings.HasSuffix(name, ".conf") })
	return files, err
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

// timeToRenew spaces out renewals, which restart etcd: masters that were added
// together go hours apart, and wait for the others to be well while there is time.
func timeToRenew(cert *x509.Certificate, now time.Time, unit relation.Unit, othersWell bool) bool {
	if pki.Premature(cert, now) || cert.NotAfter.Sub(now) < 7*24*time.Hour {
		return true
	}
	return othersWell && pki.Due(cert, now.Add(-time.Duration(unit.Number()%24)*time.Hour))
}

func (m *master) installCerts(ctx context.Context, p *phase.Pass) error {
	files, err := m.certFiles(ctx, p)
	if err != nil {
		return err
	}
	othersWell := !slices.ContainsFunc(p.View.Masters(), func(g relation.Grant) bool { return g.Unit != m.Name && !m.isWell(p.View, g) })
	due := false
	for name, data := range files {
		if cert, err := pki.Parse(string(data)); err == nil {
			m.Metrics.Expires(strings.TrimSuffix(strings.TrimPrefix(name, "pki/"), ".crt"), cert.NotAfter)
			due = due || !cert.IsCA && timeToRenew(cert, time.Now(), m.Name, othersWell)
		}
	}
	if due {
		err := p.Change("renew the control plane's certificates", func() (err error) {
			if err = m.kubeconfigs.Discard(); err == nil {
				err = m.certs.Discard()
			}
			if err == nil {
				files, err = m.certFiles(ctx, p)
			}
			return err
		})
		if err != nil {
			return err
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

// digestPatches puts the digest of each static pod's inputs in its annotations.
func digestPatches(inputs kubeadm.Files) (kubeadm.Files, error) {
	patches := kubeadm.Files{}
	for pod, prefixes := range podInputs {
		var content []byte
		for _, name := range slices.Sorted(maps.Keys(inputs)) {
			if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
				content = append(content, inputs[name]...)
			}
		}
		var patch struct {
			Metadata struct {
				Annotations struct {
					Digest string `json:"coven/inputs-digest"`
				} `json:"annotations"`
			} `json:"metadata"`
		}
		patch.Metadata.Annotations.Digest = host.Digest(content)
		data, err := json.Marshal(patch)
		if err != nil {
			return nil, fmt.Errorf("cannot encode the patch of %s: %w", pod, err)
		}
		patches[pod+"+merge.json"] = data
	}
	return patches, nil
}

func manifestPath(pod string) string { return filepath.Join(kubeadm.ManifestsDir, pod+".yaml") }

func (m *master) installManifests(ctx context.Context, p *phase.Pass) error {
	inputs, err := m.certFiles(ctx, p)
	if err != nil {
		return err
	}
	kubeconfigs, err := m.kubeconfigFiles(ctx, p)
	if err != nil {
		return err
	}
	maps.Copy(inputs, kubeconfigs)
	job := kubeadm.Job{Phases: []string{"control-plane all", "etcd local"}}
	pl, err := node.Payload(p.Setup.ControlPlane)
	if err != nil {
		return err
	}
	plane, err := m.controlPlane(ctx, p, pl.Manifest)
	if err != nil {
		return err
	}
	job.Kubeadm, job.Config = pl.Path("bin/kubeadm"), plane.config
	if job.Patches, err = digestPatches(inputs); err != nil {
		return err
	}
	files, err := m.manifests.Files(ctx, job, p.DryRun)
	if err != nil {
		return err
	}
	// The pods cannot run before etcd has data. The phase that makes it comes back here.
	if (!etcd.HasData() || !p.View.Founded()) && !p.DryRun {
		return nil
	}
	// On another cluster's data, this master's API server would pass for one of ours.
	if etcd.HasData() && p.View.Founded() && !etcd.Holds(p.View.Cluster) {
		return errForeignData
	}
	for _, pod := range slices.Sorted(maps.Keys(podInputs)) {
		if files[pod+".yaml"] == nil {
			return fmt.Errorf("kubeadm wrote no manifest for %s", pod)
		}
		if err := p.Write(host.Secret(manifestPath(pod), files[pod+".yaml"])); err != nil {
			return err
		}
	}
	return nil
}
