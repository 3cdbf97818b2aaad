# A rollout's Lease. It is a kind of our own because the NodeRestriction admission plugin keeps a
# node's certificate from every coordination.k8s.io Lease but kubelet's heartbeat.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: unitleases.bootunit.dev
  labels:
    app.kubernetes.io/part-of: bootunit
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: bootunit.dev
  scope: Namespaced
  names:
    kind: UnitLease
    listKind: UnitLeaseList
    plural: unitleases
    singular: unitlease
    categories: [bootunit]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Holder, type: string, jsonPath: .spec.holderIdentity}
        - {name: Held, type: date, jsonPath: .spec.acquireTime}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            A turn, held by a node until a change proves good there or its failure is on record.
            Those named turn.N are shared by all Units that restart kubelet or a runtime.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              description: Who has the turn.
              properties:
                holderIdentity: {type: string, description: "The node's name."}
                acquireTime: {type: string, format: date-time, description: "When it took the turn."}
