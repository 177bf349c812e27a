# Reads an archive of send.sh, and copies its item to $1, or into that folder under
# the name $2. If $3 is true, $1 must be a folder.
# The item is unpacked elsewhere first, so a transfer that breaks off cuts no file short.
set -e
refuse() {
	printf '%s\n' "$1" >&2
	exit 1
}

target=$1
if [ -d "$1" ]; then
	target=$1/$2
elif [ "$3" = true ]; then
	refuse 'the destination is not a folder'
fi

staging=$(mktemp -d "${TMPDIR:-/var/tmp}/coven-scp.XXXXXXXX")
trap 'chmod -R u+rwx "$staging"; rm -rf "$staging"' EXIT
trap 'exit 1' HUP INT TERM
tar --extract --file=- --directory="$staging" --no-same-owner --no-same-permissions --touch
odd=$(find "$staging/item" ! -type f ! -type d -printf '%P\n' -quit)
[ -z "$odd" ] && [ ! -L "$staging/item" ] || refuse "it holds $odd, which is not a regular file"
cp --recursive --no-target-directory -- "$staging/item" "$target"
