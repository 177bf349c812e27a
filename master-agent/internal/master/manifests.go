package master

import (
	"context"
	"io/fs"
	"path/filepath"
	"slices"

	"coven/master-agent/internal/etcd"
	"coven/shared/agent/phase"
	"coven/shared/host"
	"coven/shared/node/kubeadm"
)

func manifestPath(pod string) string { return filepath.Join(kubeadm.ManifestsDir, pod+".yaml") }

func (m *master) installManifests(ctx context.Context, p *phase.Pass) error {
	pods, files, err := m.renderPods(ctx, p)
	if err != nil {
		return err
	}
	if err := installPodFiles(p, files); err != nil {
		return err
	}
	// The pods cannot run before etcd has data. The phase that makes it comes back here.
	if (!etcd.HasData() || !p.View.Founded() || outdated(p)) && !p.DryRun {
		return nil
	}
	// On another cluster's data, this master's API server would pass for one of ours.
	if etcd.HasData() && p.View.Founded() && !(etcd.Folder{}).Data().Of(p.View.Cluster) && !outdated(p) {
		return etcd.ErrForeignData
	}
	if !p.DryRun {
		m.pods = pods
	}
	order := []string{etcdPod, apiServerPod, controllerManagerPod, schedulerPod}
	if replaces(etcdPod, pods[etcdPod]) {
		// The phases that follow still run: it takes the kubelet to stop a pod.
		if stopped, err := m.standDown(ctx, p); err != nil {
			return err
		} else if !stopped {
			order = order[2:]
		}
	} else if m.Hurries(p) {
		// The kubelet would try to pull the others' images, and then back off.
		order = order[:2]
	}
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

// replaces reports whether the pod's installed manifest is for other inputs.
func replaces(name string, pod staticPod) bool {
	installed := host.Content(manifestPath(name))
	if slices.Equal(installed, pod.manifest) {
		return false
	}
	digest := digestOf(installed)
	return digest != "" && digest != pod.digest
}

// standDown prepares for a restart of etcd. The API server stops first: it sends
// its clients to other masters as it does, where without its etcd it would keep them waiting.
func (m *master) standDown(ctx context.Context, p *phase.Pass) (stopped bool, err error) {
	p.Restarts(apiServerPod)
	if err := p.Remove(manifestPath(apiServerPod)); err != nil || p.DryRun {
		return true, err
	}
	running, err := m.CRI().Runs(ctx, "component", apiServerPod)
	return !running, err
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
