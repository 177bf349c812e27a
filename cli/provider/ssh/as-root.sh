# Runs its arguments as root, alike for every user and distribution.
cd /
# sudo may set a umask of its own, so ours comes after it.
set -- env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "SSH_CONNECTION=$SSH_CONNECTION" sh -c 'umask 022; exec "$@"' sh "$@"
[ "$(id -u)" = 0 ] || set -- sudo -n -- "$@"
exec "$@"
