# Links $1 to the terminal, gives that $2 rows and $3 columns, and runs the other arguments on it.
ln -s "$(tty)" "$1" && stty --file "$1" rows "$2" cols "$3" && shift 3 && exec "$@"
