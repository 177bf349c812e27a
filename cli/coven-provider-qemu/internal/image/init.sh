#!/bin/busybox sh
# shellcheck shell=dash
# A VM's first process. At the first boot it unpacks the second disk, a tar
# archive with all that tells this VM from the others, over the first.
set -e
busybox mount -t devtmpfs devtmpfs /dev
for module in /modules/*.ko; do
	# Some are alternatives, for processors other than this one.
	busybox insmod "$module" || true
done
until [ -b /dev/vda ] && [ -b /dev/vdb ]; do busybox sleep 0.1; done
busybox mount -t ext4 /dev/vda /disk
if [ ! -e /disk/var/lib/seeded ]; then
	busybox tar -x -f /dev/vdb -C /disk
	busybox sync
	: >/disk/var/lib/seeded
fi
busybox mount -o move /dev /disk/dev
exec busybox switch_root /disk /sbin/init
