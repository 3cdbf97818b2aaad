# Trusts a private CA before the first image is pulled. First:
#   kubectl -n bootunit-system create configmap corporate-ca --from-file=ca.crt=YOUR-CA.pem
apiVersion: core.systemd.warmmetal.tech/v1
kind: Unit
metadata:
  name: corporate-ca
spec:
  files:
    # The bundle that the runtimes and curl read on minikube, Debian and Ubuntu.
    - path: /etc/ssl/certs/ca-certificates.crt
      strategy: Append
      configMapKeyRef: {name: corporate-ca, key: ca.crt}
    # update-ca-certificates rebuilds that bundle from here. minikube's ISO has none, and needs none.
    - path: /usr/local/share/ca-certificates/corporate-ca.crt
      configMapKeyRef: {name: corporate-ca, key: ca.crt}
  # A runtime reads the bundle once. Only one that is running is restarted.
  restart: [containerd.service, crio.service, docker.service]
  rollout: {maxParallel: 2}
