apiVersion: v2
name: bootunit
description: The CRDs, RBAC and admission policies for nodes that run bootunit. It starts no Pod.
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.30.0-0"
