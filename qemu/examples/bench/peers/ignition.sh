#!/bin/sh
# Ignition lays files from a local config. It starts nothing, so the floor's systemctl follows.
set -e
export PATH="/usr/lib/dracut/modules.d/30ignition:$PATH" IGNITION_CONFIG_FILE=/var/bench/ignition.json
# It can't relabel under `/`, so it gets a root of its own, as in an initramfs.
mount --bind -o X-mount.mkdir /etc /run/sysroot/etc
for stage in fetch-offline files; do
    ignition -platform file -root /run/sysroot -stage $stage -log-to-stdout
done
exec /var/bench/start
