# `kubectl apply -k deploy/` installs what `bootunit install` embeds, without the token.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The policies must exist before the rights that they narrow.
sortOptions:
  order: fifo
resources:
  - namespace.yaml
  - crd-unit.yaml
  - crd-unitreport.yaml
  - crd-unitlease.yaml
  - policy-status.yaml
  - policy-jobs.yaml
  - policy-fields.yaml
  - rbac.yaml
