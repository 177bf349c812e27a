# Runs whichever agent the folder $0 has.
for agent in "$0"/*-agent; do exec "$agent" "$@"; done
