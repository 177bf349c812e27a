# Opens another script, and ends it at once unless the file $1 holds the claim $2.
set -e
case $(cat "$1" 2>/dev/null) in
"$2 "*) shift 2 ;;
*) exit 0 ;;
esac
