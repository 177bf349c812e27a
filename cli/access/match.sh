# Prints the paths that the pattern $1 matches, each followed by a zero byte.
# A file that has the pattern as its very name wins.
if [ -e "$1" ]; then
	set -f
fi
IFS=
for path in $1; do
	printf '%s\0' "$path"
done
