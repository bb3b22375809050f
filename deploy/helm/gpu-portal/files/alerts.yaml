# Example alerts, as a Prometheus rule file. Every replica gives the same gauges, hence the `max`.
groups:
  - name: gpu-portal
    rules:
      - alert: GpuPortalDown
        expr: absent(gpu_portal_database_up)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of the portal answers a scrape. Look at the web pods and METRICS_TOKEN.
      - alert: GpuPortalDatabaseDown
        expr: max(gpu_portal_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The portal cannot read PostgreSQL.
      - alert: GpuPortalOnHold
        expr: max(gpu_portal_on_hold) == 1
        labels: {severity: critical}
        annotations:
          summary: The portal is on hold after a restore. Run `gpu-portal restore-report`.
      - alert: GpuPortalClusterUnseen
        expr: max by (cluster) (gpu_portal_cluster_up) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No watcher sees cluster {{ $labels.cluster }}. The admin's front page says why.
      - alert: GpuPortalBackgroundStalled
        expr: >-
          (min(gpu_portal_background_silence_seconds) > 60
          or max(gpu_portal_reconcile_delay_seconds) > 60)
          and max(gpu_portal_on_hold) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Background work is not being done. Look at the workers, beat and Redis.
      - alert: GpuPortalErrors
        expr: >-
          sum(rate(gpu_portal_request_seconds_count{status=~"5.."}[5m]))
          / sum(rate(gpu_portal_request_seconds_count[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More than one request in twenty fails. Look at the web pods' logs.
      - alert: GpuPortalOutboxLate
        expr: max(gpu_portal_outbox_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: A mail or a webhook's message has waited for an hour. See the outbox in the admin.
      - alert: GpuPortalNeedsAttention
        expr: >-
          max by (code) (gpu_portal_attention{urgent="true", code!~"restore_hold|cluster_un.*"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The admin's front page lists {{ $labels.code }}.
