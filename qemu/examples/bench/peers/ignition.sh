#!/bin/sh
# Ignition lays files from a local config. It starts nothing, so the floor's systemctl follows.
set -e
export IGNITION_CONFIG_FILE=/var/bench/ignition.json
for stage in fetch-offline files; do
    /usr/lib/dracut/modules.d/30ignition/ignition -platform file -root / -stage $stage -log-to-stdout
done
exec /var/bench/start
