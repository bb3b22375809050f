{{- $name := include "portal.name" . }}
{{- $labels := include "portal.labels" (dict "root" .) }}
{{- $managed := eq .Values.rbac.quotaMode "managed" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}

{{- if .Values.rbac.create }}
{{- if and $managed (ne .Release.Namespace "gpu-portal-system") }}
{{- fail "In managed mode, install into the namespace gpu-portal-system. It is the one that each project's NetworkPolicy lets in, and the one that holds the portal's marker." }}
{{- end }}
{{- if and (not $managed) (not .Values.rbac.namespaces) }}
{{- fail "In external mode, list the projects' namespaces in rbac.namespaces." }}
{{- end }}
{{- $rules := get (.Files.Get "files/rules.yaml" | fromYaml) .Values.rbac.quotaMode }}
{{- $kind := $managed | ternary "ClusterRole" "Role" }}
{{- range $namespace := $managed | ternary (list "") .Values.rbac.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
