# Uninstalls the agent $0, unless it has removed itself already.
test ! -e "$0" || exec "$0" uninstall --force
