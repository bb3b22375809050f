{{- with .Values.ingress }}
{{- if .enabled }}
{{- $name := include "portal.name" $ }}
{{- $sites := list (dict "name" $name "host" (urlParse $.Values.portalUrl).hostname "secret" .tlsSecret "annotations" .annotations) }}
{{- if $.Values.appsDomain }}
{{- $annotations := merge (dict) .appsAnnotations .annotations }}
{{- $sites = append $sites (dict "name" (print $name "-apps") "host" (print "*." $.Values.appsDomain) "secret" .appsTlsSecret "annotations" $annotations) }}
{{- end }}
{{- range $site := $sites }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ $site.name }}
  labels: {{- include "portal.labels" (dict "root" $) | nindent 4 }}
  annotations: {{ toJson $site.annotations }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if hasPrefix "https:" $.Values.portalUrl }}
  tls:
    - hosts: [{{ quote $site.host }}]
      {{- with $site.secret }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    - host: {{ quote $site.host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ $name }}, port: {name: http}}
{{- end }}
{{- end }}
{{- end }}
