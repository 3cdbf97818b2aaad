#!/bin/sh
# Holds a sandbox's network namespace. When its standard input closes, as it does however the
# test ends, it kills what is in the cgroup $1, and removes that, the directory $2, and
# those of the cgroup v1 groups after it that were made.
trap '' HUP INT TERM PIPE
mkdir "$1" "$1/commands" && mkdir -p "$2" && ip link set lo up && echo ready
exec >/dev/null 2>&1
read -r _
for _ in $(seq 300); do
    # cgroup.kill came with Linux 5.14.
    # shellcheck disable=SC2038 # these are process ids, not file names
    echo 1 >"$1/cgroup.kill" || find "$1" -name cgroup.procs -exec cat {} + | xargs kill -KILL
    find "$1" -depth -type d -exec rmdir {} +
    [ -d "$1" ] || break
    sleep 0.1
done
rm -rf --one-file-system "$2"
shift 2
[ $# -eq 0 ] || find "$@" -depth -type d -exec rmdir {} +
