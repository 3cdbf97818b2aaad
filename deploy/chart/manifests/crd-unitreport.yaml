# One report for each node. A map of nodes in Unit.status would cost the square of their number.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: unitreports.bootunit.dev
  labels:
    app.kubernetes.io/part-of: bootunit
  annotations:
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: bootunit.dev
  scope: Cluster
  names:
    kind: UnitReport
    listKind: UnitReportList
    plural: unitreports
    singular: unitreport
    categories: [bootunit]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Applied, type: integer, jsonPath: .status.applied}
        - {name: Pending, type: integer, jsonPath: .status.pending}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Version, type: string, jsonPath: .status.version}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, jsonPath: .status.message}
        - {name: BootID, type: string, jsonPath: .status.bootId, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: >-
            What bootunit did on one node. The node writes it, and names it after itself; a rootless
            instance adds ".user-" and its uid.
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            status:
              type: object
              # A newer node may report more than this CRD knows.
              x-kubernetes-preserve-unknown-fields: true
              description: The node's state at its last change. It is no heartbeat.
              properties:
                node: {type: string, description: "The node's name."}
                scope: {type: string, description: "System, or User for a rootless instance."}
                bootId: {type: string, description: "The boot that this report is about."}
                version: {type: string, description: "The version of bootunit on the node."}
                watchStopped: {type: boolean, description: "bootunit-watch was stopped, and not by a shutdown."}
                applied: {type: integer, description: "How many Units are Applied."}
                pending: {type: integer, description: "How many Units are Pending."}
                failed: {type: integer, description: "How many Units are Failed or RolledBack."}
                message: {type: string, description: "The first failure, if there is one."}
                units:
                  type: array
                  description: The Units that select this node, local ones included.
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name: {type: string, description: "The Unit's name."}
                      uid: {type: string, description: "The Unit's uid; a local Unit has none."}
                      generation: {type: integer, format: int64, description: "The Unit's generation that the phase is about."}
                      revision: {type: string, description: "A hash of the spec and of the values that it refers to."}
                      phase: {type: string, description: "Applied, Pending, Failed, RolledBack or Disabled."}
                      message: {type: string, description: "Why the Unit is not Applied."}
                      good:
                        type: boolean
                        description: Whether the revision has proved itself, so that the node would roll back to it.
                      since: {type: string, description: "When the revision came to this phase in this boot."}
                      inEffect: {type: integer, format: int64, description: "The generation that is laid."}
                      stopped: {type: boolean, description: "The Unit's service or mount has stopped, with no failure."}
                      held: {type: boolean, description: "`bootunit hold` keeps the Unit as it is on the node."}
                      diverged: {type: boolean, description: "A pause or a halt keeps the node at another revision than the last good spec."}
                      waiting: {type: boolean, description: "The revision has yet to be tried here, so the failure is an earlier one's."}
                      jobRefused: {type: boolean, description: "The Unit's Job was missing or not allowed when the node last tried it."}
                      valuesDenied: {type: boolean, description: "The node may not read the Unit's Secrets or ConfigMaps."}
                      leaving: {type: boolean, description: "The Unit no longer selects the node, and the phase is that of its removal."}
                      probation: {type: boolean, description: "It restarts kubelet or a runtime, and no node has ended its probation yet."}
                      retry: {type: string, description: "With a failure, the Unit's annotation bootunit.dev/retry as the node had seen it."}
                      logs: {type: string, description: "The failed revision's last output, if the Unit has reportLogs."}
                      changes:
                        type: array
                        description: What the edit would do here, while the Unit is paused.
                        items:
                          type: object
                          properties:
                            action: {type: string, description: "Such as create, change or restart-if-running."}
                            target: {type: string, description: "A path, a systemd unit, a module or a sysctl."}
