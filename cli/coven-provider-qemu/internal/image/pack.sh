#!/bin/sh
# Turns the tree $1 into a kernel, an initrd and a disk, and prints them as a tar
# archive. INIT is the text of the initrd's first process.
root=$1
umask 022
cd "$TMPDIR"
exec 3>&1 >&2
echo 'I: packing the kernel and the disk...'

chroot "$root" useradd --create-home --uid "$LOGIN_ID" --user-group --shell /bin/bash --password '*' "$LOGIN"
rm -f "$root"/etc/ssh/ssh_host_* "$root/var/lib/dbus/machine-id" "$root/var/lib/systemd/random-seed"

release=$(ls "$root/lib/modules")
cp "$root/boot/vmlinuz-$release" kernel

# The initrd is not compressed, and holds only what reaches the disk, since an
# emulated processor takes many seconds over the distribution's own.
early=$root/early
mkdir -p "$early/bin" "$early/dev" "$early/modules" "$early/disk"
cp "$root/bin/busybox" "$early/bin/"
printf '%s' "$INIT" >"$early/init"
chmod 755 "$early/init"
chroot "$root" modprobe --set-version "$release" --show-depends --all virtio_pci virtio_blk ext4 >needed
count=10
awk '$1 == "insmod" && !seen[$2]++ { print $2 }' needed | while read -r module; do
	count=$((count + 1))
	case $module in
	*.xz) chroot "$root" busybox xzcat "$module" ;;
	*.zst) chroot "$root" zstd -dc "$module" ;;
	*) cat "$root$module" ;;
	esac >"$early/modules/$count.ko"
done
chroot "$root" sh -ec 'cd /early && busybox find . | busybox cpio -o -H newc' >initrd
rm -r "$early"

mkfs.ext4 -q -m 1 -L root -d "$root" disk.raw "${DISK_MIB}M"
qemu-img convert -f raw -O qcow2 disk.raw disk.qcow2
rm disk.raw
tar --create --mode=0444 kernel initrd disk.qcow2 >&3
