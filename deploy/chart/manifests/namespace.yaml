# Holds the Secrets and ConfigMaps that Units refer to, and the rollout Leases.
# Every node can read all of it, and whoever can write here is root on the nodes.
apiVersion: v1
kind: Namespace
metadata:
  name: bootunit-system
  labels:
    app.kubernetes.io/part-of: bootunit
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
