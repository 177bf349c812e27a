package controlplane

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"coven/master-agent/internal/authority"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/node/kubeadm"
	"coven/shared/payload"
	"coven/shared/spec"
)

// controlPlane is what the options make of a master's static pods.
type controlPlane struct {
	config kubeadm.Config
	// files are installed before the pods. Each is in optionsDir, where all else is removed.
	files []podFile
}

// podFile is a file that static pods read as they start.
type podFile struct {
	host.File
	// pods restart when it changes.
	pods []string
}

const optionsDir = kubeadm.Dir + "/options"

func (ps *Pods) controlPlane(ctx context.Context, p *phase.Pass, manifest payload.Manifest) (controlPlane, error) {
	keys, err := ps.secrets.Rendered(ctx, p)
	if err != nil {
		return controlPlane{}, err
	}
	options := p.Spec.ControlPlane()
	values, err := ps.vault.FetchAll(ctx, p, options.AuditWebhook, options.Files)
	if err != nil {
		return controlPlane{}, err
	}
	return renderControlPlane(kubeadm.New(p.View.Model, p.Cluster, manifest, p.Self.Node, p.Self.Address).On(ps.cri().Endpoint()), p.Spec, values, keys)
}

// podOptions gathers one static pod's flags and files.
type podOptions struct {
	name string
	// option holds its extra arguments.
	option string
	*kubeadm.Component
	plane *controlPlane
}

// renderControlPlane adds a spec's options to kubeadm's configuration. secrets
// holds the values of the secret ones.
func renderControlPlane(cfg kubeadm.Config, s spec.Spec, secrets spec.Secrets, keys *authority.Authority) (controlPlane, error) {
	plane, o := controlPlane{config: cfg}, s.ControlPlane()
	cluster := &plane.config.Cluster
	api := podOptions{"kube-apiserver", catalog.OptAPIArgs, &cluster.APIServer.Component, &plane}
	manager := podOptions{"kube-controller-manager", catalog.OptControllerManagerArgs, &cluster.ControllerManager, &plane}
	scheduler := podOptions{"kube-scheduler", catalog.OptSchedulerArgs, &cluster.Scheduler, &plane}
	etcd := podOptions{Etcd, catalog.OptEtcdArgs, &cluster.Etcd.Local.Component, &plane}

	// With this, and itself as the only member listed, etcd cannot start without data.
	etcd.set("initial-cluster-state", "existing")
	etcd.set("feature-gates", "InitialCorruptCheck=true")
	for _, pod := range []podOptions{api, manager, scheduler} {
		pod.set("feature-gates", o.FeatureGates.String())
	}
	// At upstream's 20 calls a second, making the controllers' accounts holds up the first pod for seconds.
	manager.set("kube-api-qps", "100")
	manager.set("kube-api-burst", "200")
	if keys.Trust[authority.SignerFile] != nil {
		manager.set("cluster-signing-cert-file", path.Join(kubeadm.Dir, signerFile))
	}
	if s.ExternalCloud() {
		manager.set("cloud-provider", catalog.ExternalCloud)
	}
	// An aggregated API is called at its pods, so it does not depend on kube-proxy.
	api.set("enable-aggregator-routing", "true")
	api.set("runtime-config", o.RuntimeConfig.String())
	api.set("enable-admission-plugins", strings.Join(append([]string{"NodeRestriction"}, o.EnableAdmission...), ","))
	api.set("disable-admission-plugins", strings.Join(o.DisableAdmission, ","))
	encryption, err := renderEncryption(keys.Encryption)
	if err != nil {
		return plane, err
	}
	api.read("encryption-provider-config", "encryption.json", string(encryption))
	api.authorize(s)
	api.audit(o.AuditPolicy, secrets[o.AuditWebhook])

	files, err := catalog.ParseFiles(secrets[o.Files])
	if err != nil {
		return plane, fmt.Errorf("cannot read option %s: %w", catalog.OptExtraFiles, err)
	}
	if err := (hardening{o, secrets[o.AuditWebhook], files, api, manager, scheduler, etcd}).apply(); err != nil {
		return plane, err
	}
	etcd.add(o.Flags[etcd.option])
	for _, pod := range []podOptions{api, manager, scheduler} {
		names, err := o.FilesOf(pod.option, files)
		if err != nil {
			return plane, fmt.Errorf("cannot use option %s: %w", pod.option, err)
		}
		for _, name := range names {
			pod.mount("extra-"+name, path.Join(catalog.ExtraFilesDir, name), files[name])
		}
		pod.add(o.Flags[pod.option])
	}
	// An operator's issuer signs new tokens, and those that pods hold stay good.
	issuer := kubeadm.Arg{Name: "service-account-issuer", Value: "https://kubernetes.default.svc." + cluster.Networking.DNSDomain}
	if api.index(issuer.Name) >= 0 && !slices.Contains(api.ExtraArgs, issuer) {
		api.ExtraArgs = append(api.ExtraArgs, issuer)
	}
	return plane, nil
}

func (p podOptions) index(flag string) int {
	return slices.IndexFunc(p.ExtraArgs, func(a kubeadm.Arg) bool { return a.Name == flag })
}

// set gives the pod a flag, unless the value is empty.
func (p podOptions) set(flag, value string) {
	if value != "" {
		p.ExtraArgs = append(p.ExtraArgs, kubeadm.Arg{Name: flag, Value: value})
	}
}

// listFlags are those where an operator's items join Coven's.
var listFlags = []string{"feature-gates", "runtime-config", "enable-admission-plugins", "disable-admission-plugins"}

// add puts an operator's flags in place of Coven's of the same name.
func (p podOptions) add(flags []catalog.Flag) {
	p.ExtraArgs = slices.DeleteFunc(slices.Clone(p.ExtraArgs), func(own kubeadm.Arg) bool {
		return !slices.Contains(listFlags, own.Name) && slices.ContainsFunc(flags, func(f catalog.Flag) bool { return f.Name == own.Name })
	})
	for _, f := range flags {
		f = f.InPod()
		if i := p.index(f.Name); i < 0 || !slices.Contains(listFlags, f.Name) {
			p.ExtraArgs = append(p.ExtraArgs, kubeadm.Arg(f))
		} else if f.Value != "" {
			p.ExtraArgs[i].Value += "," + f.Value
		}
	}
}

// mount shows the pod one file of optionsDir, and none of the others.
func (p podOptions) mount(name, at, content string) {
	file := host.Secret(path.Join(optionsDir, name), []byte(content))
	i := slices.IndexFunc(p.plane.files, func(f podFile) bool { return f.Path == file.Path })
	if i < 0 {
		i, p.plane.files = len(p.plane.files), append(p.plane.files, podFile{File: file})
	}
	p.plane.files[i].pods = append(p.plane.files[i].pods, p.name)
	// Not every file's name can be a volume's.
	volume := fmt.Sprintf("option-%.12s", host.Digest([]byte(name)))
	p.ExtraVolumes = append(p.ExtraVolumes, kubeadm.Volume{Name: volume, HostPath: file.Path, MountPath: at, ReadOnly: true, PathType: "File"})
}

// read gives the pod a file, and a flag that names it.
func (p podOptions) read(flag, name, content string) {
	p.mount(name, path.Join(optionsDir, name), content)
	p.set(flag, path.Join(optionsDir, name))
}

// audit bounds the log at about a gigabyte.
func (p podOptions) audit(policy, webhook string) {
	if policy == "" {
		return
	}
	p.read("audit-policy-file", "audit-policy.json", policy)
	p.set("audit-log-path", catalog.AuditLog)
	p.set("audit-log-maxsize", "100")
	p.set("audit-log-maxbackup", "9")
	p.set("audit-log-maxage", "30")
	dir := path.Dir(catalog.AuditLog)
	p.ExtraVolumes = append(p.ExtraVolumes, kubeadm.Volume{Name: "audit-log", HostPath: dir, MountPath: dir, PathType: "DirectoryOrCreate"})
	if webhook != "" {
		p.read("audit-webhook-config-file", "audit-webhook.conf", webhook)
	}
}

// renderEncryption uses secretbox, whose key is good for any number of writes,
// unlike one for AES-GCM.
func renderEncryption(keys []authority.EncryptionKey) ([]byte, error) {
	type provider struct {
		Secretbox struct {
			Keys []authority.EncryptionKey `json:"keys"`
		} `json:"secretbox"`
	}
	type rule struct {
		Resources []string   `json:"resources"`
		Providers []provider `json:"providers"`
	}
	var box provider
	box.Secretbox.Keys = keys
	data, err := json.Marshal(struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Resources  []rule `json:"resources"`
	}{"apiserver.config.k8s.io/v1", "EncryptionConfiguration", []rule{{[]string{"secrets"}, []provider{box}}}})
	if err != nil {
		return nil, fmt.Errorf("cannot encode the encryption configuration: %w", err)
	}
	return data, nil
}
