# Prints the cores, the KiB of memory, and the number and size of the disk's blocks.
echo $(nproc) $(sed -n 's/^MemTotal: *\([0-9]*\).*/\1/p' /proc/meminfo) $(stat -f -c '%b %S' /var/lib)
