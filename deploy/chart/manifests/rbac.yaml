# What nodes may do. The policies narrow the writes, and `bootunit allow-job` grants Jobs one by one.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootunit-node
  labels:
    app.kubernetes.io/part-of: bootunit
rules:
  - apiGroups: [core.systemd.warmmetal.tech]
    resources: [units]
    verbs: [get, list, watch]
  - apiGroups: [core.systemd.warmmetal.tech]
    resources: [units/status]
    verbs: [get, patch, update]
  # By the CRD a node tells the deletion of a Unit from the loss of them all.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [units.core.systemd.warmmetal.tech]
    verbs: [get]
  - apiGroups: [bootunit.dev]
    resources: [unitreports]
    verbs: [get, list, watch, create, patch, update, delete]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bootunit-node
  labels:
    app.kubernetes.io/part-of: bootunit
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bootunit-node}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:bootunit"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
  # kubeadm's join tokens. One can already get a node's certificate, so it gains nothing here.
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:kubeadm:default-node-token"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bootunit-node
  namespace: bootunit-system
  labels:
    app.kubernetes.io/part-of: bootunit
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, watch]
  - apiGroups: [bootunit.dev]
    resources: [unitleases]
    verbs: [get, list, watch, create, patch, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bootunit-node
  namespace: bootunit-system
  labels:
    app.kubernetes.io/part-of: bootunit
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bootunit-node}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:bootunit"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:kubeadm:default-node-token"}
---
# Events on a Unit belong in `default`. kubelet's certificate may create Events in any case.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bootunit-events
  namespace: default
  labels:
    app.kubernetes.io/part-of: bootunit
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: bootunit-events
  namespace: default
  labels:
    app.kubernetes.io/part-of: bootunit
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bootunit-events}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:bootunit"}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:bootstrappers:kubeadm:default-node-token"}
---
# For a pipeline's `bootunit wait`, `bootunit status --cluster` and `kubectl wait`. Nothing is bound to it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootunit-viewer
  labels:
    app.kubernetes.io/part-of: bootunit
rules:
  - apiGroups: [core.systemd.warmmetal.tech]
    resources: [units]
    verbs: [get, list, watch]
  - apiGroups: [bootunit.dev]
    resources: [unitreports, unitleases]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
---
# bootunit's commands also need this for a Unit that refers to a value, since its revision hashes that.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: bootunit-value-viewer
  namespace: bootunit-system
  labels:
    app.kubernetes.io/part-of: bootunit
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get]
