# Fails unless port $2 of address $1 takes or refuses a connection.
out=$(LC_ALL=C timeout 20 bash -c ': </dev/tcp/$0/$1' "$1" "$2" 2>&1) ||
	case $out in
	*refused*) ;;
	*) echo "${out:-no answer}" >&2; exit 1 ;;
	esac
