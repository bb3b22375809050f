{{- $web := dict "root" . "component" "web" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "portal.name" . }}-web
  labels: {{- include "portal.labels" $web | nindent 4 }}
spec:
  replicas: {{ .Values.web.replicas }}
  selector:
    matchLabels: {{- include "portal.selector" $web | nindent 6 }}
  template:
    {{- include "portal.pod" $web | nindent 4 }}
          args: [web, --host, 0.0.0.0, --port, "8000"]
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # The ingress controller takes a moment to stop sending requests here.
            preStop:
              exec: {command: [sleep, "5"]}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "portal.name" . }}
  labels: {{- include "portal.labels" $web | nindent 4 }}
spec:
  selector: {{- include "portal.selector" $web | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: http}
