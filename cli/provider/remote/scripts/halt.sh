# Stops and disables the given systemd units, and then ends every pod.
for unit; do
	! systemctl cat "$unit" >/dev/null 2>&1 || systemctl disable --now "$unit"
done
systemctl kill --signal=KILL kubepods.slice || true
! systemctl is-active --quiet kubepods.slice || systemctl stop kubepods.slice
