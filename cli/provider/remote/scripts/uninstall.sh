# Uninstalls those of the given agents that the machine has.
for agent; do
	[ ! -e "$agent" ] || "$agent" uninstall --force
done
