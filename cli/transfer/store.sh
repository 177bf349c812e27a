# Syncs the folder $0 and renames it to $1. Then it deletes the unfinished copies of other payloads.
find "$0" -exec sync {} + && mv -T "$0" "$1" && sync "$1/.." && rm -rf "${0%-*}"-*
