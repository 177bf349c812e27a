# Installs the given packages.
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
install() {
	apt-get -qq -y --no-install-recommends --no-remove -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=false install "$@"
}
install "$@" 2>/dev/null && exit
# apt-get waits for dpkg's lock but not for that of its lists, which a machine that has just booted often holds.
for _ in $(seq 24); do
	apt-get -qq update 2>&1 | grep -q 'Could not get lock' || break
	sleep 5
done
install "$@"
