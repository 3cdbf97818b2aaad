#!/bin/sh
# Stands in for kindnet. minikube's nodes have the addresses from .2 on, and each gets the next /24.
set -eu
network=${HOST_IP%.*} own=$((${HOST_IP##*.} - 2))
for other in 0 1 2 3; do
    [ $other = $own ] || ip route replace "10.244.$other.0/24" via "$network.$((other + 2))"
done
cat >/etc/cni/net.d/new <<CONFIG
{"cniVersion": "0.3.1", "name": "kindnet", "plugins": [{"type": "ptp", "ipam": {"type": "host-local",
    "dataDir": "/run/cni-ipam-state", "routes": [{"dst": "0.0.0.0/0"}], "subnet": "10.244.$own.0/24"}}]}
CONFIG
mv /etc/cni/net.d/new /etc/cni/net.d/10-kindnet.conflist
trap exit TERM
sleep inf &
wait
