# Prints the files, given as "SHA256 PATH" lines, that the folder $0 lacks.
# It first links those that another payload, in the folder $1, has.
holds() { [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$sum  -" ]; }
while read -r sum name; do
	holds "$0/$name" && continue
	for twin in "$1"/*/"$name"; do
		holds "$twin" && mkdir -p "$(dirname "$0/$name")" && ln -f "$twin" "$0/$name" && continue 2
	done
	echo "$name"
done
