# `kubectl apply -k deploy/` installs what `bootunit install` embeds, without the token.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The policies must exist before the rights that they narrow. kustomize reads this only in the
# outermost kustomization, so an overlay has to repeat it.
sortOptions:
  order: fifo
resources:
  - chart/manifests/namespace.yaml
  - chart/manifests/crd-unit.yaml
  - chart/manifests/crd-unitreport.yaml
  - chart/manifests/crd-unitlease.yaml
  - chart/manifests/policy-status.yaml
  - chart/manifests/policy-jobs.yaml
  - chart/manifests/policy-fields.yaml
  - chart/manifests/rbac.yaml
