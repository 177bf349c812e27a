// Package controlplane renders, installs and probes a master's certificates and static pods.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"sigs.k8s.io/yaml"

	"coven/master-agent/internal/etcd"
	"coven/master-agent/internal/kube"
	"coven/master-agent/internal/secrets"
	"coven/shared/agent"
	"coven/shared/agent/api"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/node"
	"coven/shared/node/cri"
	"coven/shared/node/kubeadm"
)

// Pods renders, installs and stops the static pods. It is used under the unit's lock.
type Pods struct {
	Certs *Certs

	cri                                         func() cri.Socket
	services                                    *agent.Services
	vault                                       *agent.Vault
	secrets                                     *secrets.Holder
	etcdStage, apiServerStage, controllersStage kubeadm.Stage
	// wanted has the pods of the last Install, which Health compares with what runs.
	// finished caches each pod's last rendered manifest.
	wanted, finished map[string]staticPod
	// stopping is when the API server's manifest was last removed.
	stopping time.Time
}

// NewPods makes a master's static pods, with their certificates.
func NewPods(u *agent.Unit, socket func() cri.Socket, keys *secrets.Holder) *Pods {
	stage := func(name string) kubeadm.Stage { return kubeadm.Stage{Path: u.Path("staging", name+".json")} }
	return &Pods{
		Certs: &Certs{Credentials: u.Credentials, Secrets: keys, certs: stage("certs"), serving: stage("serving"), kubeconfigs: stage("kubeconfigs")},
		cri:   socket, services: u.Services, vault: u.Vault, secrets: keys, finished: map[string]staticPod{},
		etcdStage: stage("etcd"), apiServerStage: stage("apiserver"), controllersStage: stage("controllers"),
	}
}

func manifestPath(pod string) string { return filepath.Join(kubeadm.ManifestsDir, pod+".yaml") }

// Install is the phase that writes the manifests, once etcd has data.
func (ps *Pods) Install(ctx context.Context, p *phase.Pass) error {
	pods, files, err := ps.renderPods(ctx, p)
	if err != nil {
		return err
	}
	if err := installPodFiles(p, files); err != nil {
		return err
	}
	// The pods cannot run before etcd has data. The phase that gets the data calls Install again.
	data := etcd.Folder{}.Data()
	usable := data.Present && p.View.Founded() && !data.Outdated(p.View.Cluster, p.Record.Peers != nil)
	if !usable && !p.DryRun {
		return nil
	}
	// On another cluster's data, this master's API server would pass for one of this cluster's.
	if usable && !data.Of(p.View.Cluster) {
		return etcd.ErrForeignData
	}
	if !p.DryRun {
		ps.wanted = pods
	}
	order, err := ps.writable(ctx, p, pods[Etcd])
	if err != nil {
		return err
	}
	p.Results.ReplacingEtcd = !slices.Contains(order, APIServer)
	for _, name := range order {
		if replaces(name, pods[name]) {
			p.Restarts(name)
		}
		if err := p.Write(host.Secret(manifestPath(name), pods[name].manifest)); err != nil {
			return err
		}
	}
	return nil
}

// writable lists the pods whose manifests may be written now. It leaves some out and does not
// wait for them, because the phases that follow start the kubelet, which stops and starts pods.
//
// When etcd is replaced, the API server is stopped first and started last. If it started sooner it would
// hold the old etcd open, and then leave unanswered the call that the kubelet makes before it starts the new one.
func (ps *Pods) writable(ctx context.Context, p *phase.Pass, etcdPod staticPod) ([]string, error) {
	all := []string{Etcd, APIServer, ControllerManager, Scheduler}
	switch {
	case replaces(Etcd, etcdPod):
		if stopped, err := ps.stopAPIServer(ctx, p); !stopped {
			return []string{ControllerManager, Scheduler}, err
		}
	case p.Results.APIServerFirst:
		// The kubelet would try to pull the others' images, and then back off.
		return []string{Etcd, APIServer}, nil
	}
	if p.DryRun || host.Exists(manifestPath(APIServer)) || !host.Exists(manifestPath(Etcd)) {
		return all, nil
	}
	if started, err := ps.cri().Runs(ctx, inputsLabel, etcdPod.digest); !started {
		if err == nil && !replaces(Etcd, etcdPod) {
			err = ps.unstickEtcd(ctx, p)
		}
		return []string{Etcd, ControllerManager, Scheduler}, err
	}
	return all, nil
}

// replaces reports whether the pod's installed manifest is for other inputs.
func replaces(name string, pod staticPod) bool {
	installed := host.Content(manifestPath(name))
	if slices.Equal(installed, pod.manifest) {
		return false
	}
	digest := digestOf(installed)
	return digest != "" && digest != pod.digest
}

// stopTimeout is longer than the 30 seconds in which the kubelet stops a pod.
const stopTimeout = 45 * time.Second

// stopAPIServer prepares for a restart of etcd. An API server that stops sends its clients
// to other masters. One that has only lost its etcd would keep them waiting.
func (ps *Pods) stopAPIServer(ctx context.Context, p *phase.Pass) (stopped bool, err error) {
	p.Restarts(APIServer)
	if !p.DryRun && (ps.stopping.IsZero() || host.Exists(manifestPath(APIServer))) {
		ps.stopping = time.Now()
	}
	if err := p.Remove(manifestPath(APIServer)); err != nil || p.DryRun {
		return true, err
	}
	// A kubelet that restarts meanwhile, as in a renewal, leaves the pod as it is until it reaches an API server.
	// On a lone master it never does. So this looks only at the container, and in the end kills it.
	running, err := ps.cri().ContainerRuns(ctx, APIServer)
	if err != nil || !running {
		return err == nil, err
	}
	if time.Since(ps.stopping) > stopTimeout {
		return true, p.Change("kill "+APIServer+", which the kubelet has not stopped", func() error { return ps.cri().KillContainer(ctx, APIServer) })
	}
	return false, nil
}

func installPodFiles(p *phase.Pass, files []podFile) error {
	for _, f := range files {
		if err := p.Write(f.File); err != nil {
			return err
		}
	}
	var strays []string
	// A folder that is missing or unreadable has nothing to remove.
	_ = filepath.WalkDir(optionsDir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && !d.IsDir() && !slices.ContainsFunc(files, func(f podFile) bool { return f.Path == path }) {
			strays = append(strays, path)
		}
		return nil
	})
	return p.Remove(strays...)
}

// Stop stops the control plane, before etcd's data is replaced. All pods but etcd are
// killed at once, since what they have cached or begun belongs to the old data.
func (ps *Pods) Stop(ctx context.Context, p *phase.Pass) error {
	if !etcd.HasData() && !host.Exists(manifestPath(Etcd)) {
		return nil
	}
	for pod := range podInputs {
		if err := p.Remove(manifestPath(pod)); err != nil {
			return err
		}
	}
	return p.Change("stop the control plane", func() error {
		for _, c := range components {
			if err := ps.cri().KillContainer(ctx, c.name); err != nil {
				return err
			}
		}
		return ps.cri().StopContainer(ctx, Etcd)
	})
}

// RemoveEtcd has the kubelet stop etcd, until the next Install.
func (ps *Pods) RemoveEtcd(p *phase.Pass) error { return p.Remove(manifestPath(Etcd)) }

// KillEtcd stops etcd and its API server at once, until the next Install.
func (ps *Pods) KillEtcd(ctx context.Context, p *phase.Pass) error {
	if err := ps.RemoveEtcd(p); err != nil {
		return err
	}
	return errors.Join(ps.cri().KillContainer(ctx, Etcd), ps.cri().KillContainer(ctx, APIServer))
}

// Restart restarts each pod but etcd in turn, waits until it is healthy, and notes it in the results.
func (ps *Pods) Restart(ctx context.Context, results api.Results, log func(string)) error {
	for _, c := range components {
		log("restarting " + c.name)
		if err := ps.cri().StopContainer(ctx, c.name); err != nil {
			return err
		}
		if err := node.AwaitHealthy(ctx, c.name, prober, c.health); err != nil {
			return err
		}
		results[c.name] = "restarted"
	}
	return nil
}

// KubeadmConfig returns the objects in which kubeadm's users expect the cluster's configuration.
func (ps *Pods) KubeadmConfig(ctx context.Context, p *phase.Pass) ([]kube.Object, error) {
	pl, err := node.OpenPayload(p.Setup.ControlPlane)
	if err != nil {
		return nil, err
	}
	plane, err := ps.controlPlane(ctx, p, pl.Manifest)
	if err != nil {
		return nil, err
	}
	text, err := yaml.Marshal(plane.config.Cluster)
	if err != nil {
		return nil, fmt.Errorf("cannot encode kubeadm's configuration: %w", err)
	}
	return kube.KubeadmConfig(text)
}
