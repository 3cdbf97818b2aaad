#!/bin/sh
# The floor: the files are at hand, and no result is looked at but systemctl's.
set -e
cp -r /var/bench/tree/etc /
exec /var/bench/start "$@"
