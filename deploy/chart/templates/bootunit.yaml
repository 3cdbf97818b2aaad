{{- /*
Renders the files in manifests/, which kustomize and `bootunit install` use too.

Helm creates the kinds that it knows first, RBAC among them, and the others by name. So the
policies and the rights go into two Lists, which keep their order.

Uninstalling takes away only the rights. The CRDs hold the Units, the namespace holds their
Secrets, and the policies still confine what `bootunit allow-job` has granted.
*/}}
{{- if eq .Release.Namespace "bootunit-system" }}
{{- fail "every node can read the Secrets in bootunit-system; put the release in another namespace, such as kube-system" }}
{{- end }}
{{- $keep := dict "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- $policies := list }}
{{- $rights := list }}
{{- range $file := list "namespace" "crd-unit" "crd-unitreport" "crd-unitlease" "policy-status" "policy-jobs" "policy-fields" "rbac" }}
{{- range $.Files.Get (printf "manifests/%s.yaml" $file) | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- if eq $file "rbac" }}
{{- $rights = append $rights $object }}
{{- else if hasPrefix "policy-" $file }}
{{- $policies = append $policies (merge $object (dict "metadata" $keep)) }}
{{- else }}
---
{{ merge $object (dict "metadata" $keep) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
---
{{ dict "apiVersion" "v1" "kind" "List" "metadata" $keep "items" $policies | toYaml }}
---
{{ dict "apiVersion" "v1" "kind" "List" "items" $rights | toYaml }}
