# Writes the file or folder $1 as a tar archive, under the name "item". Links are
# followed. A folder is sent only if $2 is true.
pack() {
	# Status 1 means that a file changed while it was read, as a log does.
	tar --create --file=- --dereference --hard-dereference --absolute-names --no-unquote --warning=no-file-changed "$@" || [ $? = 1 ]
}
refuse() {
	printf '%s\n' "$1" >&2
	exit 1
}

if [ -d "$1" ]; then
	[ "$2" = true ] || refuse 'it is a folder; add -r'
	cd "$1" && pack --transform='s/^\./item/' .
elif [ -f "$1" ]; then
	pack --transform='s/.*/item/' -- "$1"
elif [ -e "$1" ]; then
	refuse 'it is not a regular file'
else
	refuse 'there is no such file or folder'
fi
