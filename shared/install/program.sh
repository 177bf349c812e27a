# One step of installing or replacing a program. The new copy lies beside the
# live one until it is whole. The old one is kept there during the new one's
# trial, so a later run can tell that this one was killed.
step=$1 live=$2 new=$3 old=$4
shift 4

# An agent that failed its trial may have started the enforcer of NetworkPolicies.
# If the program that is back has none, nothing would update those rules, and
# they would close every new pod.
drop_orphaned_enforcer() {
	unit=coven-network-policy.service
	grep -qsF "$live" "/etc/systemd/system/$unit" && commands=$("$live" --help) || return 0
	case $commands in *network-policy*) return 0 ;; esac
	systemctl disable --now "$unit"
	for family in inet bridge; do
		nft "add table $family coven-policy; delete table $family coven-policy"
	done
	rm -rf "/etc/systemd/system/$unit" "/run/coven/$unit.inputs" /opt/cni/bin/coven-policy /run/coven/network-policy
}

case $step in
inspect)
	rm -f "$new"
	[ ! -e "$live" ] || sha256sum <"$live"
	[ ! -e "$old" ] || echo " unfinished"
	;;
receive | install) # SIZE
	mkdir -p "${live%/*}"
	cat >"$new"
	[ "$(stat -c %s "$new")" = "$1" ] || { rm "$new"; echo "the copy was cut short" >&2; exit 1; }
	chmod 755 "$new"
	sync "$new"
	[ "$step" = receive ] || mv "$new" "$live"
	;;
verify) # SHA256
	[ "$(sha256sum <"$new")" = "$1  -" ] || { echo "it changed while it was copied" >&2; exit 1; }
	timeout 30 "$new" --help >/dev/null
	;;
discard)
	rm -f "$new"
	;;
swap)
	[ -e "$old" ] || [ ! -e "$live" ] || ln "$live" "$old"
	mv "$new" "$live"
	sync "${live%/*}"
	;;
keep)
	rm -f "$old"
	sync "${live%/*}"
	;;
revert)
	[ ! -e "$old" ] || [ "$old" -ef "$live" ] || mv "$old" "$live"
	rm -f "$old" "$new"
	sync "${live%/*}"
	;;
restart) # SERVICE
	# After the stop, whatever answers is the live program. The reset zeroes the count of its exits.
	systemctl stop "$1"
	systemctl reset-failed "$1"
	[ -e "$old" ] || drop_orphaned_enforcer
	systemctl start --no-block "$1"
	;;
esac
