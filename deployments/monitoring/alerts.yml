# Alert rules for what `preheat serve` exports. They expect its scrape job to be called preheat.
# The limits on latency and the queue are starting points: set them from your own benchmarks.
groups:
  - name: preheat
    rules:
      - alert: PreheatExporterDown
        expr: up{job="preheat"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "preheat serve does not answer at {{ $labels.instance }}, so nothing may be supervised"

      - alert: PreheatClusterUnreachable
        expr: preheat_cluster_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.cluster }} answers preheat"

      - alert: PreheatServiceDown
        expr: |
          preheat_service_up == 0 and preheat_replicas_wanted > 0
          unless ignoring (state) preheat_service_state{state="changing"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.cluster }} should serve, and does not"

      # A service that fails to boot again and again is "changing" for most of the time.
      - alert: PreheatServiceNotBack
        expr: preheat_service_up == 0 and preheat_replicas_wanted > 0
        for: 45m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.cluster }} has not served for 45 minutes"

      - alert: PreheatRecordDamaged
        expr: preheat_service_state{state="damaged"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The record of {{ $labels.service }} on {{ $labels.cluster }} cannot be read"

      - alert: PreheatReplicaDown
        expr: |
          preheat_replicas_serving > 0 and preheat_replicas_serving < preheat_replicas_wanted
          unless ignoring (state) preheat_service_state{state="changing"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.cluster }} serves from only {{ $value }} of its replicas"

      - alert: PreheatGatewayDown
        expr: preheat_gateway_up == 0 and on (cluster) preheat_replicas_wanted > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The gateway of {{ $labels.cluster }} does not run, so clients reach no model"

      - alert: PreheatNodeUnreachable
        expr: preheat_node_up == 0 and preheat_node_drained == 0 and on (cluster) preheat_cluster_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} of {{ $labels.cluster }} does not answer"

      - alert: PreheatDeployFailed
        expr: preheat_last_deploy_success == 0 and time() - preheat_last_deploy_timestamp_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: "The latest deploy of {{ $labels.service }} on {{ $labels.cluster }} failed or was rolled back"

      - alert: PreheatServiceCrashesOften
        expr: sum by (cluster, service) (increase(preheat_outages_total[1h])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} on {{ $labels.cluster }} has gone down three times or more in an hour"

      - alert: PreheatRequestsQueue
        expr: sum by (cluster, service) (preheat_requests_queued) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} requests wait for {{ $labels.service }} on {{ $labels.cluster }}"

      - alert: PreheatKvCacheFull
        expr: max by (cluster, service) (preheat_kv_cache_used_ratio) > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The KV cache of {{ $labels.service }} on {{ $labels.cluster }} is full"

      - alert: PreheatFirstTokenSlow
        expr: |
          histogram_quantile(
            0.95, sum by (cluster, service, le) (rate(preheat_time_to_first_token_seconds_bucket[5m]))
          ) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One in 20 replies of {{ $labels.service }} on {{ $labels.cluster }} takes over 5 s to begin"

      - alert: PreheatTokensSlow
        expr: |
          sum by (cluster, service) (rate(preheat_decode_seconds_total[5m]))
          / sum by (cluster, service) (rate(preheat_decoded_tokens_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A reply of {{ $labels.service }} on {{ $labels.cluster }} gets fewer than 5 tokens a second"

      - alert: PreheatGpuHot
        expr: preheat_gpu_temperature_celsius > 90
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.node }} on {{ $labels.cluster }} is at {{ $value }} C"
