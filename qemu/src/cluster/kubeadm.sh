#!/bin/sh
# kubeadm, with a `join` that ends only once the Node exists, as it did before Kubernetes 1.34.
# minikube labels the Node next, and on a busy host it would get there ahead of kubelet.
set -eu
"$0.real" "$@"
[ "${1:-}" = join ] || exit 0
"${0%/*}/kubectl" --kubeconfig /etc/kubernetes/kubelet.conf wait --for=create --timeout=2m "node/$(hostname)"
