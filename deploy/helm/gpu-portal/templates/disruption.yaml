{{- range $component := list "web" "worker" "watcher" }}
{{- $it := dict "root" $ "component" $component }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "portal.name" $ }}-{{ $component }}
  labels: {{- include "portal.labels" $it | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "portal.selector" $it | nindent 6 }}
{{- end }}
