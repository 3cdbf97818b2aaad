# A node's certificate reports and takes turns only in its own name. A token records
# Events only on Units.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootunit-reports
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [bootunit.dev]
        apiVersions: ["*"]
        resources: [unitreports]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-a-node
      expression: request.userInfo.groups.exists(g, g in ["system:nodes", "system:bootstrappers"])
  variables:
    # Empty for a token, which is no particular node.
    - name: node
      expression: 'request.userInfo.username.startsWith("system:node:") ? request.userInfo.username.substring(12) : ""'
    - name: name
      expression: '(object == null ? oldObject : object).metadata.name'
  validations:
    - expression: >-
        variables.node == "" || variables.name == variables.node
        || (variables.name.startsWith(variables.node + ".user-")
        && variables.name.substring(size(variables.node) + 6).matches("^[0-9]+$"))
      message: a node may write only its own UnitReport
    - expression: >-
        variables.node == "" || object == null || object.?status.?node.orValue(variables.node) == variables.node
      message: a node may report only in its own name
    - expression: >-
        object == null || object.metadata.?ownerReferences.orValue([]).all(o,
        o.kind == "Node" && (variables.node == "" || o.name == variables.node))
      message: a UnitReport may be owned only by its Node
    - expression: object == null || !has(object.metadata.finalizers)
      message: a node may not set finalizers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bootunit-reports
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  policyName: bootunit-reports
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootunit-unit-status
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [core.systemd.warmmetal.tech]
        apiVersions: ["*"]
        resources: [units/status]
        operations: [UPDATE]
  matchConditions:
    - name: from-a-node
      expression: request.userInfo.groups.exists(g, g in ["system:nodes", "system:bootstrappers"])
  variables:
    # Empty for a token, which is no particular node.
    - name: node
      expression: 'request.userInfo.username.startsWith("system:node:") ? request.userInfo.username.substring(12) : ""'
    - name: error
      expression: object.?status.?error.orValue("")
  validations:
    # The node that counts names the others. Anyone may clear an error, and the next count sets it again.
    - expression: >-
        variables.node == "" || variables.error == "" || variables.error == oldObject.?status.?error.orValue("")
        || [string(variables.error), string(object.?status.?counter.?node.orValue("")) + ": "].exists(text,
        text.startsWith(variables.node + ": ") || text.startsWith(variables.node + ".user-"))
      message: a node that doesn't count may set status.error only in its own name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bootunit-unit-status
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  policyName: bootunit-unit-status
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootunit-leases
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [bootunit.dev]
        apiVersions: ["*"]
        resources: [unitleases]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-a-node
      expression: request.userInfo.groups.exists(g, g in ["system:nodes", "system:bootstrappers"])
  variables:
    # Empty for a token, which is no particular node.
    - name: node
      expression: 'request.userInfo.username.startsWith("system:node:") ? request.userInfo.username.substring(12) : ""'
  validations:
    - expression: >-
        variables.node == "" || object == null || object.?spec.?holderIdentity.orValue("") in ["", variables.node]
      message: a node may hold a Lease only in its own name
    - expression: >-
        variables.node == "" || oldObject == null || oldObject.?spec.?holderIdentity.orValue("") in ["", variables.node]
        || (object != null && object.metadata.?annotations[?"bootunit.dev/revision"].orValue("")
        != oldObject.metadata.?annotations[?"bootunit.dev/revision"].orValue(""))
      message: another node holds this Lease, and only a new revision frees it
    - expression: object == null || !has(object.metadata.finalizers)
      message: a node may not set finalizers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bootunit-leases
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  policyName: bootunit-leases
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootunit-events
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [events]
        operations: [CREATE]
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: default}
  matchConditions:
    - name: from-a-token
      expression: '"system:bootstrappers" in request.userInfo.groups'
  validations:
    - expression: >-
        dyn(object).?involvedObject.?apiVersion.orValue("") == "core.systemd.warmmetal.tech/v1"
        && dyn(object).?involvedObject.?kind.orValue("") == "Unit"
      message: a token may record Events only on Units
    - expression: "!has(object.metadata.finalizers)"
      message: a node may not set finalizers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bootunit-events
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  policyName: bootunit-events
  validationActions: [Deny]
