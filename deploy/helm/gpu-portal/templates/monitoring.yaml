{{- $labels := merge (dict) .Values.monitoring.labels (include "portal.labels" (dict "root" .) | fromYaml) }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "portal.name" . }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "portal.selector" (dict "root" . "component" "web") | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      authorization:
        credentials: {name: {{ quote .Values.existingSecret }}, key: METRICS_TOKEN}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "portal.name" . }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
