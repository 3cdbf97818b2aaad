#!/bin/sh
# Runs early in each boot of a node. Every mount here is the container's own.
set -e
mkdir -p /run/chaos/data /var/lib/bootunit
# Faults go in by the second mount, which an overlay on the first doesn't hide.
mount -t tmpfs -o size=128k,mode=755 tmpfs /data
mount --bind /data /run/chaos/data
mount --make-private /run/chaos/data
cp /usr/share/host/* /data
if [ -e /etc/no-disk ]; then
    mount -t tmpfs -o mode=700 tmpfs /var/lib/bootunit
    mount -t tmpfs -o mode=755 tmpfs /var/lib/host
    cp /usr/share/host/* /var/lib/host
fi
for key in msgmni msgmax msgmnb shmmni; do
    mount --bind "/proc/sys/kernel/$key" "/proc/sys/kernel/$key"
    mount -o remount,bind,rw "/proc/sys/kernel/$key"
done
: >/run/chaos/starts
