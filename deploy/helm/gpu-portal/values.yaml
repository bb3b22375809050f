# docs/operating/install.md walks through an install, up to the first launch.

image:
  # Required. Build the Dockerfile, and push it where your cluster can pull from.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required. The address that people type, such as https://gpu.example.org.
portalUrl: ""
# Notebooks and services get addresses under this. It has to be a separate registrable domain.
appsDomain: ""

# A Secret of yours with SECRET_KEY, ENCRYPTION_KEYS, DATABASE_URL and REDIS_URL. Each of its keys
# becomes a setting, so METRICS_TOKEN, EMAIL_URL and OIDC_CLIENT_SECRET belong there too.
existingSecret: gpu-portal
# Any other setting in docs/reference/settings.md.
settings:
  TRUSTED_PROXY_COUNT: 1

# Where workloads' logs are kept: set one of these. With neither, they stay in PostgreSQL.
logs:
  # A PersistentVolumeClaim of yours that every web and worker pod can mount (ReadWriteMany).
  existingClaim: ""
  # Such as s3://bucket/gpu-portal. AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY belong in the
  # Secret. For a store other than Amazon's, add AWS_ENDPOINT_URL to `settings`.
  bucketUrl: ""

rbac:
  # False if the portal only serves other clusters, or if you grant its rights yourself.
  create: true
  # managed: it watches the cluster, and writes only in its projects' namespaces.
  # external: a Role in each of `namespaces`, and nothing else.
  quotaMode: managed
  namespaces: []

networkPolicy:
  # Nothing can connect to the portal's pods, except to the port of `web`.
  create: true
  # Who may connect to that port, as a NetworkPolicy's peers: your ingress controller and your
  # Prometheus. Empty means anyone, as through the ingress.
  webFrom: []

web:
  replicas: 2
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
worker:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
# One replica watches each cluster. The others are on standby.
watcher:
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
# beat always has exactly one replica.
beat:
  resources:
    requests: {cpu: 10m, memory: 128Mi}
    limits: {memory: 512Mi}
# The Jobs that stop the old version and migrate the database.
migrate:
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

upgrade:
  # An upgrade stops the old version before it migrates, under a temporary Role that covers only the
  # portal's four Deployments. False if you may not create Roles: scale them to zero yourself first.
  stopOldVersion: true

# For every pod.
podAnnotations: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""
# Such as a private CA's certificate, or a kubeconfig for other clusters.
extraVolumes: []
extraVolumeMounts: []

ingress:
  enabled: true
  className: ""
  # The Secrets with the certificates. Empty leaves that to the controller's default.
  tlsSecret: ""
  appsTlsSecret: ""
  # A file for a volume or an app can have any size, and the portal itself limits every other
  # request. A log that is being followed, or an app's WebSocket, can be silent for long.
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
  # For the apps' Ingress only. They take precedence over those above.
  appsAnnotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"

# Both need the Prometheus Operator, and METRICS_TOKEN in the Secret.
monitoring:
  serviceMonitor: false
  alerts: false
  # The labels by which your Prometheus selects the ServiceMonitor and the PrometheusRule.
  labels: {}
