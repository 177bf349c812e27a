# Writes the claim "$2 $3" to the file $1, unless another model or machine has claimed the host.
set -e
mkdir -p "${1%/*}"
new=$1.$$
echo "$2 $3" >"$new"
sync "$new"
case $(cat "$1" 2>/dev/null) in
"$2 "*) mv "$new" "$1" ;;
*)
	# Of two models that claim a host at once, only one makes the link.
	ln "$new" "$1" 2>/dev/null || { rm "$new"; echo 'another model has just taken it' >&2; exit 1; }
	rm "$new"
	;;
esac
sync "${1%/*}"
