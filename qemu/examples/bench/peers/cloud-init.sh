#!/bin/sh
# cloud-init's four stages, as its services run them at boot.
set -e
mkdir -p /var/lib/cloud/seed
ln -s /var/bench/nocloud /var/lib/cloud/seed/nocloud
cloud-init init --local
cloud-init init
cloud-init modules --mode=config
cloud-init modules --mode=final
