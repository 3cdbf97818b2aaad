# /var/lib/bootunit is on tmpfs here; /var/lib/minikube is on the disk.
stateDir: /var/lib/minikube/bootunit
# `minikube start` writes this, so the node needs no token and follows a changed port.
kubeconfig: /etc/kubernetes/kubelet.conf
