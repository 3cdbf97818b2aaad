#!/bin/sh
# Boots a container from the working directory, in a mount namespace of its own.
# $1 is the shared root, $2 the cgroup2 mount and $3 the filesystem of /etc; nspawn gets the rest.
set -e
mount -t overlay lab -o "lowerdir=$1,upperdir=image,workdir=work" root
if [ "$3" = tmpfs ]; then
    mount -t tmpfs -o mode=755 tmpfs etc
    cp -a root/etc/. etc
    mount --bind etc root/etc
fi
# A mount of its own stays writable when the root is made read-only.
mount --bind root/var var
# nspawn must see no cgroup v1 hierarchy, or it leaves groups there.
mount --bind "$2" /sys/fs/cgroup
mount -t tmpfs tmpfs /run
shift 3
# With a passive console nothing drains the terminal, and PID 1 blocks once it is full.
SYSTEMD_NSPAWN_UNIFIED_HIERARCHY=1 exec systemd-nspawn --quiet --directory=root --register=no \
    --keep-unit --resolv-conf=off --timezone=off --link-journal=no --console=read-only "$@"
