#!/bin/sh
# Checks that this host can run local machines. Prints every failure with its
# fix and exits 1, or prints nothing. It changes nothing and needs no root.
set -u

usage() {
	cat >&2 <<'END'
usage: check-host.sh [OPTION]...
  --go GO_MOD      also check Go against this go.mod
  --build          also check for what the payload's build and the tests need
  --cache DIR      the cache folder (default: COVEN_CACHE, or the XDG folder)
  --home DIR       the models' folder (default: COVEN_HOME, or the XDG folder)
  --list-packages  print missing packages to standard output; do not fail on them
  --root DIR       read /etc, /proc, /sys and the like under DIR, for tests
END
	exit 2
}

min_kernel=5.13 # kube-proxy's nftables mode
min_memory_mib=3600 # what the kernel leaves of 4 GiB
min_cache_gib=4
min_home_gib=6
min_inotify_instances=512
min_inotify_watches=65536

go_mod='' build='' list_packages='' root='' failures=0
cache=${COVEN_CACHE:-${XDG_CACHE_HOME:-${HOME:-}/.cache}/coven}
home=${COVEN_HOME:-${XDG_DATA_HOME:-${HOME:-}/.local/share}/coven}
while [ $# -gt 0 ]; do
	case $1 in
	--build) build=1 ;;
	--list-packages) list_packages=1 ;;
	--go | --cache | --home | --root)
		[ $# -ge 2 ] || usage
		case $1 in
		--go) go_mod=$2 ;;
		--cache) cache=$2 ;;
		--home) home=$2 ;;
		--root) root=$2 ;;
		esac
		shift
		;;
	*) usage ;;
	esac
	shift
done

sudo='sudo '
[ "$(id -u)" != 0 ] || sudo=''

# fail PROBLEM FIX...: each FIX is a command, or advice behind a "#".
fail() {
	[ "$failures" -gt 0 ] || echo 'This host is not ready for local machines.'
	failures=$((failures + 1))
	printf '\n%s\n' "$1"
	shift
	printf '    %s\n' "$@"
} >&2

# have PROGRAM also looks in sbin, which is not in most users' PATH.
have() {
	command -v "$1" >/dev/null 2>&1 || [ -x "$root/usr/sbin/$1" ] || [ -x "$root/sbin/$1" ]
}

# field FILE KEY prints the word after KEY.
field() {
	awk -v key="$2" '$1 == key { print $2; exit }' "$1" 2>/dev/null
}

# older A B compares dotted versions.
older() {
	awk -v a="$1" -v b="$2" 'BEGIN {
		split(a, x, "."); split(b, y, ".")
		for (i = 1; i <= 3; i++) if (x[i] + 0 != y[i] + 0) exit !(x[i] + 0 < y[i] + 0)
		exit 1
	}'
}

check_system() {
	if ! grep -Eqs '^(ID="?(debian|ubuntu)"?$|(UBUNTU|DEBIAN)_CODENAME=.)' "$root/etc/os-release"; then
		fail "The machine image is made from the host's distribution, which must be Debian or Ubuntu." \
			'# Run Coven in a Debian 12 or Ubuntu 24.04 virtual machine, or a later one.'
	fi
	case $(uname -m) in
	x86_64) arch=amd64 ;;
	aarch64) arch=arm64 ;;
	*)
		arch=amd64
		fail "The processor is $(uname -m), and Coven needs x86_64 or aarch64." '# Use a 64-bit x86 or Arm host.'
		;;
	esac
}

check_go() {
	want=$(field "$go_mod" go)
	if [ -z "$want" ]; then
		fail "$go_mod names no Go version." '# Run this from a complete checkout.'
		return
	fi
	got=$(cd / && GOTOOLCHAIN=local go env GOVERSION 2>/dev/null)
	got=${got#*go}
	got=${got%% *}
	if [ -z "$got" ] || older "$got" 1.21; then
		fail "Go $want or later is needed, and PATH has ${got:-none}." \
			"mkdir -p ~/.local/go$want && curl -fL https://go.dev/dl/go$want.linux-$arch.tar.gz | tar -xz --strip-components=1 -C ~/.local/go$want" \
			"export PATH=~/.local/go$want/bin:\$PATH"
	elif older "$got" "$want"; then
		# Since 1.21 Go fetches the version that go.mod names, unless told not to.
		case $(cd / && go env GOTOOLCHAIN 2>/dev/null) in
		*auto) ;;
		*) fail "Go $want or later is needed, and Go $got is set not to fetch it." 'export GOTOOLCHAIN=auto' ;;
		esac
	fi
}

check_privileges() {
	if [ -n "$sudo" ] && ! command -v sudo >/dev/null 2>&1; then
		fail 'Local machines need root, and sudo is not installed.' \
			"su -l -c 'apt-get install -y sudo && usermod -aG sudo $(id -un)'" '# Then log in again.'
	fi
	bounding=$(field "$root/proc/self/status" CapBnd:)
	net_and_sys_admin=$(((1 << 12) | (1 << 21)))
	if [ -n "$bounding" ] && [ $((0x$bounding & net_and_sys_admin)) -ne "$net_and_sys_admin" ]; then
		fail 'Root here lacks CAP_SYS_ADMIN or CAP_NET_ADMIN, as in an unprivileged container.' \
			'# Run Coven on the host, in a virtual machine or in a privileged container.'
	fi
}

check_memory() {
	kib=$(field "$root/proc/meminfo" MemTotal:)
	if [ $((${kib:-0} / 1024)) -lt "$min_memory_mib" ]; then
		fail "The host has $((${kib:-0} / 1024)) MiB of memory, and a cluster needs 4 GiB." '# Give the host more memory.'
	fi
}

# existing DIR prints DIR, or its nearest parent that exists.
existing() {
	dir=$1
	while [ ! -e "$dir" ]; do dir=$(dirname -- "$dir"); done
	printf '%s\n' "$dir"
}

# check_folder VARIABLE DIR GIB
check_folder() {
	dir=$(existing "$2")
	elsewhere="export $1=/path/on/another/disk"
	if [ ! -d "$dir" ] || [ ! -w "$dir" ]; then
		fail "$1 is $2, and $dir is not a folder that you can write." "# Fix its owner, or choose another: $elsewhere"
		return
	fi
	kib=$(df -Pk -- "$dir" | awk 'NR == 2 { print $4 }')
	if [ $((${kib:-0} / 1048576)) -lt "$3" ]; then
		fail "$1 ($2) has $((${kib:-0} / 1024)) MiB free, and needs $3 GiB." "# Free some space, or choose another folder: $elsewhere"
	fi
}

check_disks() {
	check_folder COVEN_CACHE "$cache" "$min_cache_gib"
	check_folder COVEN_HOME "$home" "$min_home_gib"
	kind=$(stat -f -c %T -- "$(existing "$home")" 2>/dev/null)
	case $kind in
	overlay* | ecryptfs | nfs* | cifs | smb* | fuse* | v9fs | msdos | exfat | ntfs*)
		fail "COVEN_HOME ($home) is on $kind, which cannot hold the machines' overlay disks." \
			"${sudo}install -d -o $(id -un) /var/lib/coven-$(id -un) && export COVEN_HOME=/var/lib/coven-$(id -un)" \
			'# Any folder on ext4 or XFS will do.'
		;;
	esac
}

# check_inotify NAME MINIMUM SUGGESTED: all machines draw on root's one allowance.
check_inotify() {
	value=$(cat "$root/proc/sys/fs/inotify/$1" 2>/dev/null)
	if [ "${value:-0}" -lt "$2" ]; then
		fail "fs.inotify.$1 is ${value:-0}, and the machines need $2 between them." \
			"echo fs.inotify.$1=$3 | ${sudo}tee /etc/sysctl.d/90-coven-$1.conf && ${sudo}sysctl -w fs.inotify.$1=$3"
	fi
}

kernel_config() {
	cat "$root/boot/config-$release" 2>/dev/null || gzip -dc "$root/proc/config.gz" 2>/dev/null
}

# has_feature OPTION MODULE gives the benefit of the doubt to a kernel that
# publishes neither its configuration nor its modules.
has_feature() {
	[ ! -d "$root/sys/module/$2" ] || return 0
	case $config in *"CONFIG_$1=y"*) return 0 ;; esac
	modules=$root/lib/modules/$release
	! grep -qs "/$2\.ko" "$modules/modules.dep" "$modules/modules.builtin" || return 0
	[ -z "$config" ] && [ ! -e "$modules/modules.dep" ]
}

check_kernel() {
	release=$(uname -r)
	image=linux-image-$arch
	! grep -qsi ubuntu "$root/etc/os-release" || image=linux-generic
	install="${sudo}apt-get install -y $image"
	if older "${release%%-*}" "$min_kernel"; then
		fail "The kernel is $release, and $min_kernel or later is needed." "$install" '# Then reboot. An old release needs upgrading first.'
	fi
	config=$(kernel_config | grep '=[ym]$')
	lacking=''
	for feature in OVERLAY_FS:overlay BRIDGE:bridge BRIDGE_NETFILTER:br_netfilter VETH:veth VXLAN:vxlan \
		NF_TABLES:nf_tables NF_CONNTRACK:nf_conntrack NFT_NAT:nft_nat NFT_MASQ:nft_masq NFT_REJECT:nft_reject; do
		has_feature "${feature%:*}" "${feature#*:}" || lacking="$lacking ${feature#*:}"
	done
	for namespace in cgroup ipc mnt net pid uts; do
		[ -e "$root/proc/self/ns/$namespace" ] || lacking="$lacking $namespace-namespaces"
	done
	if [ -n "$lacking" ]; then
		fail "The running kernel lacks:$lacking." "$install" '# Then reboot.'
	fi
}

check_cgroups() {
	cgroups=$root/sys/fs/cgroup
	lacking=''
	for controller in cpu cpuset memory pids; do
		[ -d "$cgroups/$controller" ] || grep -qsw "$controller" "$cgroups/cgroup.controllers" || lacking="$lacking $controller"
	done
	if [ -n "$lacking" ]; then
		fail "The kubelet needs cgroup controllers that /sys/fs/cgroup lacks:$lacking." \
			"# Remove any cgroup_disable= from the kernel's command line, add cgroup_enable=memory cgroup_enable=cpuset, and reboot."
	fi
}

have_header() {
	[ -e "$root/usr/include/$1" ]
}

check_packages() {
	needed='mmdebstrap:mmdebstrap nft:nftables ip:iproute2 tar:tar unshare:util-linux mount:mount curl:curl'
	[ ! -e "$root/proc/modules" ] || needed="$needed modprobe:kmod"
	[ -z "$build" ] || needed="$needed gcc:gcc pkg-config:pkg-config xtables-nft-multi:iptables sudo:sudo"
	missing=''
	for pair in $needed; do
		have "${pair%:*}" || missing="$missing ${pair#*:}"
	done
	if [ -n "$build" ]; then
		have_header stdio.h || missing="$missing libc6-dev"
		have_header seccomp.h || missing="$missing libseccomp-dev"
		[ -e "$root/etc/ssl/certs/ca-certificates.crt" ] || missing="$missing ca-certificates"
	fi
	[ -n "$missing" ] || return 0
	if [ -n "$list_packages" ]; then
		echo "${missing# }"
	else
		fail "Packages are missing:$missing." "${sudo}apt-get update; ${sudo}apt-get install -y --no-install-recommends$missing"
	fi
}

if [ "$(uname -s)" != Linux ]; then
	fail "Local machines are Linux containers, and this is $(uname -s)." '# Run Coven in a Debian or Ubuntu virtual machine.'
	exit 1
fi
check_system
[ -z "$go_mod" ] || check_go
check_privileges
check_memory
check_disks
check_inotify max_user_instances "$min_inotify_instances" 1024
check_inotify max_user_watches "$min_inotify_watches" 524288
check_kernel
check_cgroups
check_packages
[ "$failures" -eq 0 ] || exit 1
