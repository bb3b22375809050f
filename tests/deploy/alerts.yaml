# For `promtool test rules`. Two replicas give each gauge, and an alert fires once.
rule_files: [../../deploy/helm/gpu-portal/files/alerts.yaml]
tests:
  - name: all is well, and then the workers stop and a cluster is lost
    interval: 1m
    input_series:
      - {series: 'gpu_portal_database_up{pod="a"}', values: 1x60}
      - {series: 'gpu_portal_on_hold{pod="a"}', values: 0x60}
      - {series: 'gpu_portal_reconcile_delay_seconds{pod="a"}', values: 0x60}
      - {series: 'gpu_portal_background_silence_seconds{pod="a"}', values: 3x30 60+60x30}
      - {series: 'gpu_portal_cluster_up{pod="a", cluster="lab"}', values: 1x30 0x30}
      - {series: 'gpu_portal_cluster_up{pod="b", cluster="lab"}', values: 1x30 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="GpuPortalBackgroundStalled"}', value: 1}
          - {labels: '{alertname="GpuPortalClusterUnseen"}', value: 1}

  - name: a hold is one alert, though work waits; and then nothing answers
    interval: 1m
    input_series:
      - {series: 'gpu_portal_database_up{pod="a"}', values: 1x30}
      - {series: 'gpu_portal_on_hold{pod="a"}', values: 1x30}
      - {series: 'gpu_portal_reconcile_delay_seconds{pod="a"}', values: 0+60x30}
      - {series: 'gpu_portal_attention{code="restore_hold", urgent="true"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 25m
        exp_samples: [{labels: '{alertname="GpuPortalOnHold"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples: [{labels: '{alertname="GpuPortalDown"}', value: 1}]

  - name: everything else goes wrong
    interval: 1m
    input_series:
      - {series: gpu_portal_database_up, values: 0x30}
      - {series: gpu_portal_outbox_age_seconds, values: 3600+60x30}
      - {series: 'gpu_portal_attention{code="stuck_release", urgent="true"}', values: 2x30}
      - {series: 'gpu_portal_request_seconds_count{status="200"}', values: 0+90x30}
      - {series: 'gpu_portal_request_seconds_count{status="503"}', values: 0+10x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="GpuPortalDatabaseDown"}', value: 1}
          - {labels: '{alertname="GpuPortalErrors"}', value: 1}
          - {labels: '{alertname="GpuPortalNeedsAttention"}', value: 1}
          - {labels: '{alertname="GpuPortalOutboxLate"}', value: 1}
