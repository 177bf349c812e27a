#!/bin/sh
exec "$COVEN_TRIPLE-gcc" -isystem "$COVEN_SYSROOT/usr/include" -L"$COVEN_SYSROOT/usr/lib/$COVEN_TRIPLE" -ffile-prefix-map="$COVEN_SYSROOT"= "$@"
