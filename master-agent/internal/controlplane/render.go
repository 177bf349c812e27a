package controlplane

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"coven/master-agent/internal/upkeep"
	"coven/shared/agent/phase"
	"coven/shared/catalog"
	"coven/shared/host"
	"coven/shared/node"
	"coven/shared/node/kubeadm"
	"coven/shared/payload"
	"coven/shared/spec"
)

// The names of the static pods.
const (
	Etcd              = "etcd"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
)

// inputsLabel holds the digest of a static pod's manifest, its image and all that
// it reads as it starts. So the pod restarts when they change, and the runtime
// can tell which of them it runs.
const inputsLabel = "coven/inputs"

// podInputs lists what each static pod reads, by path prefix under kubeadm.Dir.
var podInputs = map[string][]string{
	Etcd:              {"pki/etcd/"},
	APIServer:         {"pki/apiserver", "pki/ca.crt", "pki/etcd/ca.crt", "pki/front-proxy-c", "pki/sa."},
	ControllerManager: {"controller-manager.conf", "pki/ca.", "pki/front-proxy-ca.crt", "pki/sa.key"},
	Scheduler:         {"scheduler.conf"},
}

// staticPod is a finished manifest.
type staticPod struct {
	manifest []byte
	digest   string
}

// readBy joins what a pod reads of the credentials and of the options' files.
func readBy(pod string, credentials kubeadm.Files, files []podFile) (content []byte) {
	for _, name := range slices.Sorted(maps.Keys(credentials)) {
		if slices.ContainsFunc(podInputs[pod], func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			content = append(content, credentials[name]...)
		}
	}
	for _, f := range files {
		if slices.Contains(f.pods, pod) {
			content = fmt.Appendf(content, "%s %s\n", f.Path, host.Digest(f.Data))
		}
	}
	return content
}

// finishPod labels kubeadm's manifest with the digest of itself and its inputs.
func finishPod(manifest, inputs []byte) (pod staticPod, err error) {
	var object unstructured.Unstructured
	if err := yaml.Unmarshal(manifest, &object); err != nil {
		return pod, err
	}
	// A label's value has room for no more.
	pod.digest = host.Digest(slices.Concat(manifest, inputs))[:32]
	if err := unstructured.SetNestedField(object.Object, pod.digest, "metadata", "labels", inputsLabel); err != nil {
		return pod, err
	}
	// The kubelet would take a hash that differs between its versions, and so restart the pod when it is upgraded.
	object.SetUID(types.UID(pod.digest))
	pod.manifest, err = yaml.Marshal(object.Object)
	return pod, err
}

// digestOf reads the label of an installed manifest; "" if there is none.
func digestOf(manifest []byte) string {
	var object unstructured.Unstructured
	if yaml.Unmarshal(manifest, &object) != nil {
		return ""
	}
	return object.GetLabels()[inputsLabel]
}

// podSource is static pods that one payload's kubeadm writes.
type podSource struct {
	payload string
	stage   *kubeadm.Stage
	phases  []string
	pods    []string
}

// renderPods returns the static pods by name, and the options' files that they read.
func (ps *Pods) renderPods(ctx context.Context, p *phase.Pass) (pods map[string]staticPod, files []podFile, err error) {
	credentials, err := ps.Certs.certFiles(ctx, p)
	if err != nil {
		return nil, nil, err
	}
	kubeconfigs, err := ps.Certs.kubeconfigFiles(ctx, p)
	if err != nil {
		return nil, nil, err
	}
	maps.Copy(credentials, kubeconfigs)
	pods = map[string]staticPod{}
	for _, source := range []podSource{
		{p.Setup.Etcd, &ps.etcdStage, []string{"etcd local"}, []string{Etcd}},
		{p.Setup.ControlPlane, &ps.apiServerStage, []string{"control-plane apiserver"}, []string{APIServer}},
		{p.Setup.Controllers, &ps.controllersStage, []string{"control-plane all"}, []string{ControllerManager, Scheduler}},
	} {
		pl, err := node.OpenPayload(source.payload)
		if err != nil {
			return nil, nil, err
		}
		plane, err := ps.controlPlane(ctx, p, pl.Manifest)
		if err != nil {
			return nil, nil, err
		}
		if slices.Contains(source.pods, Etcd) {
			if err := setQuota(p, &plane.config.Cluster.Etcd.Local.Component); err != nil {
				return nil, nil, err
			}
		}
		written, err := source.stage.Files(ctx, kubeadm.Job{Kubeadm: pl.Path("bin/kubeadm"), Config: plane.config, Phases: source.phases, Patches: selinuxPatches(p.Spec.ControlPlane().Profile)}, p.DryRun)
		if err != nil {
			return nil, nil, err
		}
		files = plane.files
		for _, name := range source.pods {
			if pods[name], err = ps.finish(name, written[name+".yaml"], pl.Manifest, readBy(name, credentials, files)); err != nil {
				return nil, nil, fmt.Errorf("cannot read the manifest that kubeadm wrote for %s: %w", name, err)
			}
		}
	}
	return pods, files, nil
}

// setQuota gives etcd this master's quota. It depends on the machine, and so is no part of what all masters share.
func setQuota(p *phase.Pass, pod *kubeadm.Component) error {
	quota, err := upkeep.QuotaFlag(p)
	if quota != 0 {
		podOptions{Component: pod}.add([]catalog.Flag{{Name: spec.QuotaFlag, Value: strconv.FormatInt(quota, 10)}})
	}
	return err
}

// finish is finishPod with a cache, since most passes render the same manifest again.
func (ps *Pods) finish(name string, manifest []byte, from payload.Manifest, inputs []byte) (pod staticPod, err error) {
	image, _ := from.File("images/" + name + ".tar")
	inputs = append(inputs, image.SHA256...)
	// An image that was not built from the pinned sources has a suffix on its tag. kubeadm
	// does not know that suffix, so the manifest is given the full tag here.
	if known := payload.ImageName(name, from.Kubernetes); strings.HasPrefix(image.Image, known+"-") {
		manifest = bytes.ReplaceAll(manifest, []byte(known), []byte(image.Image))
	}
	if pod = ps.finished[name]; strings.HasPrefix(host.Digest(slices.Concat(manifest, inputs)), pod.digest) && pod.digest != "" {
		return pod, nil
	}
	if pod, err = finishPod(manifest, inputs); err == nil {
		ps.finished[name] = pod
	}
	return pod, err
}
