#!/bin/sh
# A cluster by plain kubeadm, one machine's steps at a time. It sets only what
# the payload's images and a machine in a container need, and quick keys.
set -eu

payload=$(echo /opt/coven/payloads/*)
PATH=$payload/bin:$PATH
manifests=/etc/kubernetes/manifests

# service NAME SETTINGS COMMAND...
service() {
	name=$1 settings=$2
	shift 2
	printf '[Service]\nEnvironment=PATH=%s\nExecStart=%s\nRestart=always\nRestartSec=1\n%b\n' "$PATH" "$*" "$settings" >"/etc/systemd/system/$name.service"
}

# prepare: containerd with the images in it, and the kubelet's unit.
prepare() {
	mkdir -p /etc/containerd /opt/cni/bin
	ln "$payload"/cni/* /opt/cni/bin/
	cat >/etc/containerd/config.toml <<-END
		version = 3
		[plugins."io.containerd.cri.v1.images".pinned_images]
		sandbox = "localhost/coven/pause:v1"
		[plugins."io.containerd.cri.v1.runtime"]
		restrict_oom_score_adj = true
		disable_apparmor = true
		[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc.options]
		SystemdCgroup = true
	END
	service containerd 'Type=notify\nDelegate=yes\nKillMode=process' "$payload/bin/containerd"
	# shellcheck disable=SC2016 # systemd expands it.
	service kubelet 'EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env' "$payload/bin/kubelet" --config /var/lib/kubelet/config.yaml \
		--bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf --kubeconfig /etc/kubernetes/kubelet.conf '$KUBELET_KUBEADM_ARGS'
	systemctl daemon-reload
	systemctl start containerd
	printf '%s\n' "$payload"/images/*.tar | xargs -n 1 -P 4 ctr --namespace k8s.io images import --local
}

# network ADDRESS: a bridge for the pods, and VXLAN to the machines that follow
# and precede it. The last byte of an address numbers its pod subnet.
network() {
	own=${1##*.}
	echo 1 >/proc/sys/net/ipv4/ip_forward
	ip link add pods type vxlan id 1 dstport 4789 local "$1" dev eth0
	ip address add "10.243.0.$own/24" dev pods
	ip link set pods up
	for peer in $(seq 2 9); do
		[ "$peer" = "$own" ] || bridge fdb append 00:00:00:00:00:00 dev pods dst "${1%.*}.$peer"
		[ "$peer" = "$own" ] || ip route add "10.244.$peer.0/24" via "10.243.0.$peer"
	done
	# As in Coven's network, a call to a Service that comes before kube-proxy's rules is not refused.
	nft 'add table ip pods; add chain ip pods early { type filter hook forward priority 10; }; add rule ip pods early ip daddr 10.96.0.0/12 drop'
	mkdir -p /etc/cni/net.d
	cat >/etc/cni/net.d/10-pods.conflist <<-END
		{"cniVersion": "1.0.0", "name": "pods", "plugins": [
		{"type": "bridge", "mtu": 1450, "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "10.244.$own.0/24"}},
		{"type": "portmap", "backend": "nftables", "capabilities": {"portMappings": true}}]}
	END
}

# configure ADDRESS KUBERNETES ETCD COREDNS
configure() {
	cat >/run/kubeadm.yaml <<-END
		apiVersion: kubeadm.k8s.io/v1beta4
		kind: InitConfiguration
		nodeRegistration: {imagePullPolicy: Never}
		---
		apiVersion: kubeadm.k8s.io/v1beta4
		kind: ClusterConfiguration
		controlPlaneEndpoint: $1:6443
		kubernetesVersion: $2
		etcd: {local: {imageTag: $3}}
		dns: {imageTag: $4}
		imageRepository: localhost/coven
		encryptionAlgorithm: ECDSA-P256
		networking: {podSubnet: 10.244.0.0/16}
		---
		apiVersion: kubelet.config.k8s.io/v1beta1
		kind: KubeletConfiguration
		failCgroupV1: false
		failSwapOn: false
		imageGCHighThresholdPercent: 100
		evictionHard: {nodefs.available: 200Mi, imagefs.available: 200Mi}
		---
		apiVersion: kubeproxy.config.k8s.io/v1alpha1
		kind: KubeProxyConfiguration
		mode: nftables
		conntrack: {maxPerCore: 0}
	END
}

init() {
	kubeadm init --config /run/kubeadm.yaml --ignore-preflight-errors all "$@"
}

# join FLAG...: the flags are those that init printed.
join() {
	kubeadm join --ignore-preflight-errors all "$@"
}

# alone: readies etcd and the API server to run as plain services, with kubeadm's flags.
alone() {
	for phase in 'certs all' 'etcd local' 'control-plane apiserver'; do
		# shellcheck disable=SC2086 # A phase is two words.
		kubeadm init phase $phase --config /run/kubeadm.yaml
	done
	mkdir /opt/apiserver
	ctr --namespace k8s.io images mount "$(ctr --namespace k8s.io images list --quiet | grep kube-apiserver)" /opt/apiserver
	flags() { sed -n 's/^    - --/--/p' "$manifests/$1.yaml" | tr '\n' ' '; }
	service etcd '' "$payload/bin/etcd" "$(flags etcd)"
	service kube-apiserver '' /opt/apiserver/usr/local/bin/kube-apiserver "$(flags kube-apiserver)"
	systemctl daemon-reload
}

"$@"
