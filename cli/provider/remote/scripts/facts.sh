# Prints what Coven must know of a host before it changes it, as KEY VALUE lines.
# Arguments: the claim's file, Coven's folder of programs, and that of its state.
echo facts
echo "time $(date +%s)"
echo "system $(uname -s)"
echo "arch $(uname -m)"
echo "hostname $(uname -n)"
echo "connection ${SSH_CONNECTION-}"
[ ! -d /run/systemd/system ] || echo 'systemd yes'
[ ! -e "$1" ] || echo "claim $(cat "$1")"
for file in "$2"/* "$3"/*; do
	[ ! -e "$file" ] || [ "${file##*/}" = lost+found ] || echo "file $file"
done
for program in tar sha256sum apt-get dnf zypper; do
	! command -v "$program" >/dev/null || echo "program $program"
done
ip -4 -o address show scope global 2>/dev/null | while read -r _ _ _ address _; do
	echo "address ${address%/*}"
done
ip -4 route get 192.0.2.1 2>/dev/null | sed -n 's/.* src \([0-9.]*\).*/source \1/p'
for folder in "$2" "$3"; do
	while [ ! -d "$folder" ]; do folder=$(dirname "$folder"); done
	echo "disk $(stat -f -c '%a %S' "$folder") $(stat -c %d "$folder") $folder"
done
[ ! -d "$2" ] || echo "used $(du -sk "$2" | cut -f1)"
