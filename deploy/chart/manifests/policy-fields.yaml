# Refuses an unknown field in a Unit's spec, from any client. A CRD's own rules cannot see one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootunit-unit-fields
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [core.systemd.warmmetal.tech]
        apiVersions: ["*"]
        resources: [units]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: spec-is-new
      expression: has(object.spec) && (oldObject == null || !has(oldObject.spec) || object.spec != oldObject.spec)
  variables:
    - {name: spec, expression: dyn(object.spec)}
    - {name: files, expression: "variables.spec.?files.orValue([])"}
    - {name: selector, expression: "variables.spec.?nodeLabelSelector.orValue({})"}
    - {name: only, expression: "variables.spec.?rollout.?only.orValue({})"}
    - {name: probe, expression: "variables.spec.?startupProbe.orValue({})"}
    - {name: vars, expression: "variables.spec.?vars.orValue({}).map(name, variables.spec.vars[name])"}
    # Each entry: a place in the spec, the objects there, and their known fields.
    - name: places
      expression: >-
        [[dyn("spec"), dyn([variables.spec]),
        dyn(["unit", "job", "files", "restart", "kernelModules", "sysctl", "nodeLabelSelector", "required", "rollout", "scope",
        "validate", "startupProbe", "minReadySeconds", "reportLogs", "paused", "vars", "sysfs", "labelNode"])],
        [dyn("spec.unit"), dyn([variables.spec.?unit.orValue({})]),
        dyn(["path", "definition", "config", "onChange", "mask"])],
        [dyn("spec.job"), dyn([variables.spec.?job.orValue({})]),
        dyn(["kind", "namespace", "name", "apiVersion", "fieldPath", "resourceVersion", "uid"])],
        [dyn("spec.files[]"), dyn(variables.files),
        dyn(["path", "content", "contentBase64", "secretKeyRef", "configMapKeyRef", "symlink", "directory", "strategy", "mode", "owner", "group",
        "url", "sha256", "absent", "lists"])],
        [dyn("spec.files[].secretKeyRef"), dyn(variables.files.map(f, f.?secretKeyRef.orValue({}))),
        dyn(["name", "key"])],
        [dyn("spec.files[].configMapKeyRef"), dyn(variables.files.map(f, f.?configMapKeyRef.orValue({}))),
        dyn(["name", "key"])],
        [dyn("spec.vars[]"), dyn(variables.vars),
        dyn(["label", "configMapKeyRef", "secretKeyRef", "addressOf", "default"])],
        [dyn("spec.vars[].secretKeyRef"), dyn(variables.vars.map(v, v.?secretKeyRef.orValue({}))),
        dyn(["namespace", "name", "key"])],
        [dyn("spec.vars[].configMapKeyRef"), dyn(variables.vars.map(v, v.?configMapKeyRef.orValue({}))),
        dyn(["name", "key"])],
        [dyn("spec.nodeLabelSelector"), dyn([variables.selector]),
        dyn(["matchLabels", "matchExpressions"])],
        [dyn("spec.nodeLabelSelector.matchExpressions[]"), dyn(variables.selector.?matchExpressions.orValue([])),
        dyn(["key", "operator", "values"])],
        [dyn("spec.rollout"), dyn([variables.spec.?rollout.orValue({})]),
        dyn(["maxParallel", "only"])],
        [dyn("spec.rollout.only"), dyn([variables.only]),
        dyn(["matchLabels", "matchExpressions"])],
        [dyn("spec.rollout.only.matchExpressions[]"), dyn(variables.only.?matchExpressions.orValue([])),
        dyn(["key", "operator", "values"])],
        [dyn("spec.startupProbe"), dyn([variables.probe]),
        dyn(["exec", "httpGet", "tcpSocket", "initialDelaySeconds", "periodSeconds", "timeoutSeconds", "successThreshold", "failureThreshold"])],
        [dyn("spec.startupProbe.exec"), dyn([variables.probe.?exec.orValue({})]),
        dyn(["command"])],
        [dyn("spec.startupProbe.httpGet"), dyn([variables.probe.?httpGet.orValue({})]),
        dyn(["port", "path", "scheme", "httpHeaders"])],
        [dyn("spec.startupProbe.httpGet.httpHeaders[]"), dyn(variables.probe.?httpGet.?httpHeaders.orValue([])),
        dyn(["name", "value"])],
        [dyn("spec.startupProbe.tcpSocket"), dyn([variables.probe.?tcpSocket.orValue({})]),
        dyn(["port"])]]
    - name: unknown
      expression: >-
        variables.places.map(p, p[1].map(o, o.filter(k, !(k in p[2])).map(k, string(p[0]) + "." + string(k)))
        .filter(found, size(found) > 0)).filter(found, size(found) > 0)
  validations:
    - expression: size(variables.unknown) == 0
      messageExpression: '"unknown field " + variables.unknown[0][0][0] + "; see `kubectl explain unit.spec`"'
      message: unknown field in the spec; see `kubectl explain unit.spec`
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bootunit-unit-fields
  labels:
    app.kubernetes.io/part-of: bootunit
spec:
  policyName: bootunit-unit-fields
  validationActions: [Deny]
