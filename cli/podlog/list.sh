# Prints the inode, size and path of each log of kube-system under the folder $1, which a machine without pods lacks.
[ ! -d "$1" ] || find -H "$1" -ignore_readdir_race -path '*/kube-system_*/*/*.log*' ! -name '*.tmp' -type f -printf '%i %s %p\n'
