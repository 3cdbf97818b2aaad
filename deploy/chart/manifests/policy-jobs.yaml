# NodeRestriction guards Pods and not Jobs, so a bare right to create Jobs would make a node cluster-admin.
#
# bootunit-jobs: a node's Job names an allowed source and is pinned to that node; it deletes only such Jobs.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootunit-jobs
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [batch]
        apiVersions: ["*"]
        resources: [jobs]
        operations: [CREATE, DELETE]
  matchConditions:
    - name: from-a-node
      expression: request.userInfo.groups.exists(g, g in ["system:nodes", "system:bootstrappers"])
  variables:
    # Empty for a token, which is no particular node.
    - name: node
      expression: 'request.userInfo.username.startsWith("system:node:") ? request.userInfo.username.substring(12) : ""'
    - name: job
      expression: 'object == null ? oldObject : object'
    - name: source
      expression: variables.job.metadata.?labels[?"bootunit.dev/source-job"].orValue("")
    - name: owners
      expression: variables.job.metadata.?ownerReferences.orValue([])
    - name: terms
      expression: >-
        variables.job.spec.template.spec.?affinity.?nodeAffinity
        .?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])
  validations:
    - expression: >-
        variables.source != "" && authorizer.group("batch").resource("jobs")
        .namespace(request.namespace).name(variables.source).check("rerun").allowed()
      message: a node may create or delete only a copy of a Job that `bootunit allow-job` allowed
    # A local Unit is no object, so its copy has no owner.
    - expression: size(variables.owners) <= 1 && variables.owners.all(o, o.kind == "Unit")
      message: a copy of a Job may be owned only by its Unit
    - expression: >-
        !has(variables.job.spec.template.spec.nodeName) && size(variables.terms) > 0
        && variables.terms.all(t, t.?matchFields.orValue([]).exists(f,
        f.key == "metadata.name" && f.operator == "In" && (variables.node == "" || f.values == [variables.node])))
      message: a copy of a Job must be pinned, by node affinity, to the node that asks
    - expression: object == null || !has(object.metadata.finalizers)
      message: a node may not set finalizers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bootunit-jobs
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  policyName: bootunit-jobs
  validationActions: [Deny]
---
# bootunit-job-copy: a copy runs what its source runs. `bootunit allow-job` binds it once for each
# Job, with that Job as the parameter. It holds for every user, so that allow-job can see it take
# effect before it grants anything. Fields are compared by key, so those of later Kubernetes
# versions are covered.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootunit-job-copy
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: batch/v1, kind: Job}
  matchConstraints:
    resourceRules:
      - apiGroups: [batch]
        apiVersions: ["*"]
        resources: [jobs]
        operations: [CREATE]
  variables:
    - {name: copy, expression: dyn(object.spec)}
    - {name: source, expression: dyn(params.spec)}
    - name: perJob
      expression: '["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"]'
    - name: copyNodes
      expression: variables.copy.template.spec.?affinity.?nodeAffinity.orValue({})
    - name: sourceNodes
      expression: variables.source.template.spec.?affinity.?nodeAffinity.orValue({})
    - name: sourceTerms
      expression: variables.sourceNodes.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([])
    # Each entry: a part of the copy, the same part of the source, and the keys that may differ.
    - name: parts
      expression: >-
        [dyn([variables.copy, variables.source,
        dyn(["template", "selector", "manualSelector", "suspend", "ttlSecondsAfterFinished"])]),
        dyn([dyn(variables.copy.template.?metadata.orValue({})), dyn(variables.source.template.?metadata.orValue({})),
        dyn(["labels", "creationTimestamp"])]),
        dyn([dyn(variables.copy.template.?metadata.?labels.orValue({})), dyn(variables.source.template.?metadata.?labels.orValue({})),
        dyn(variables.perJob)]),
        dyn([variables.copy.template.spec, variables.source.template.spec, dyn(["affinity", "nodeName"])]),
        dyn([dyn(variables.copy.template.spec.?affinity.orValue({})), dyn(variables.source.template.spec.?affinity.orValue({})),
        dyn(["nodeAffinity"])])]
  validations:
    - expression: >-
        variables.parts.all(p,
        p[0].all(k, k in p[2] || (k in p[1] && p[0][k] == p[1][k])) && p[1].all(k, k in p[2] || k in p[0]))
      message: a copy must be faithful to its source Job
    - expression: >-
        size(variables.sourceTerms) == 0
        || variables.copyNodes.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([]).all(t,
        variables.sourceTerms.exists(s, t.?matchExpressions.orValue([]) == s.?matchExpressions.orValue([])
        && s.?matchFields.orValue([]).all(f, f in t.?matchFields.orValue([]))))
      message: a copy must be faithful to its source Job's node affinity
    # A selector of its own would let a copy adopt, and then delete, other Pods.
    - expression: '!variables.copy.?manualSelector.orValue(false)'
      message: a copy must be faithful to its source Job, and cannot choose its selector
