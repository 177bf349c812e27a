# Deletes the given folders. One that is a disk of its own can only be emptied.
for dir; do
	[ ! -d "$dir" ] || find "$dir/" -xdev -mindepth 1 ! -name lost+found -delete
	rmdir "$dir" 2>/dev/null || true
done
