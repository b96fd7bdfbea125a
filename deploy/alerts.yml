# Example alerts for Prometheus. They expect the jobs of prometheus.yml, beside this file.
groups:
  - name: ryarn
    rules:
      - alert: RyarnHasNoResourceManager
        expr: absent(ryarn_resourcemanager_active == 1)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No ResourceManager serves. Containers go on, but nothing is granted or submitted.

      - alert: RyarnDaemonIsDown
        expr: up{job=~"ryarn-.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      - alert: RyarnResourceManagerKeepsChanging
        expr: changes(max(ryarn_resourcemanager_epoch)[30m:1m]) > 2
        labels: { severity: warning }
        annotations:
          summary: The ResourceManager has restarted or failed over {{ $value }} times in 30 minutes.

      - alert: RyarnNodesAreOut
        expr: ryarn_nodes{state=~"LOST|UNHEALTHY"} > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} node(s) are {{ $labels.state }}; `ryarn node list` says why."

      - alert: RyarnDiskIsFilling
        expr: ryarn_node_disk_free_bytes / ryarn_node_disk_size_bytes < 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.folder }} on {{ $labels.node }} has under 10% free."

      - alert: RyarnApplicationWaitsLong
        expr: ryarn_applications_longest_wait_seconds > 1800
        labels: { severity: warning }
        annotations:
          summary: An application has waited over 30 minutes to start; its page says why.

      - alert: RyarnQueueIsShortOfItsGuarantee
        expr: >
          ryarn_queue_share_ratio < 0.5 * ryarn_queue_guarantee_ratio
          and ryarn_queue_waiting_applications > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The queue {{ $labels.queue }} asks for room, and has under half of its guarantee.

      - alert: RyarnApplicationsFail
        expr: >
          sum(increase(ryarn_applications_ended_total{status="FAILED"}[30m])) >= 5
          > 0.25 * sum(increase(ryarn_applications_ended_total[30m]))
        labels: { severity: warning }
        annotations:
          summary: Over a quarter of the last 30 minutes' applications have failed.

      - alert: RyarnDaemonIsShortOfFiles
        expr: process_open_fds{job=~"ryarn-.*"} / process_max_fds > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} uses over 80% of its limit on open files."
