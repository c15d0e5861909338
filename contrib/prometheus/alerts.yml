# Add this file to rule_files in prometheus.yml. LimiterDown expects the job name "limiter".
groups:
  - name: limiter
    rules:
      - alert: LimiterDown
        expr: up{job="limiter"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer."
          description: Check that limiter-agent is running, and read its log.

      - alert: LimiterDetached
        expr: limiter_attached == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.iface }} on {{ $labels.instance }} is not protected."
          description: Run limiter-agent status, and check that the interface exists.

      - alert: LimiterReloadFailed
        expr: limiter_reload_ok == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} still enforces its earlier rules."
          description: Run limiter-agent reload to see what is wrong.

      - alert: LimiterFailures
        expr: rate(limiter_failures_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The agent on {{ $labels.instance }} keeps failing with {{ $labels.cause }}."
          description: >-
            Read its log.
            {{ if eq $labels.cause "refused_overflow" -}}
            Refused keys alone fill the table, so further ones may get a fresh burst.
            Raise max_keys, or lower ipv4_prefix or ipv6_prefix.
            {{- else -}}
            For table_full, raise max_keys.
            {{- end }}

      - alert: LimiterRedisDown
        expr: limiter_redis_up == 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The limiter on {{ $labels.instance }} cannot reach Redis."
          description: Its cluster rules follow on_redis_failure. limiter-agent status says why.

      - alert: LimiterNodesDisagree
        expr: limiter_cluster_disagreements > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "A rule on {{ $labels.instance }} differs from another node's."
          description: Each version is counted separately. limiter-agent status shows both.

      - alert: LimiterRefusingMostTraffic
        expr: |
          sum without (verdict) (rate(limiter_packets_total{verdict=~"dropped|rejected"}[5m]))
          / sum without (verdict) (rate(limiter_packets_total[5m])) > 0.5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Rule {{ $labels.rule }} on {{ $labels.instance }} refuses most packets."
          description: Run limiter-agent top to tell a flood from a rate that is too low.

      - alert: LimiterForgedSynFlood
        expr: |
          sum without (verdict) (rate(limiter_packets_total{verdict="challenged"}[5m])) > 100
          and sum without (verdict) (rate(limiter_packets_total{verdict="challenged"}[5m]))
          > 10 * sum without (verdict) (rate(limiter_packets_total{verdict=~"passed|delayed"}[5m]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Few of the cookies of rule {{ $labels.rule }} on {{ $labels.instance }} come back."
          description: The SYNs are forged, or replies do not leave the interface. Try to connect.

      - alert: LimiterSplicesFull
        expr: rate(limiter_failures_total{cause="splices_full"}[5m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "The agent on {{ $labels.instance }} refuses clients that passed their challenge."
          description: Its table of challenged connections is full. Raise max_keys.

      - alert: LimiterCapBlind
        expr: limiter_max_open_blind == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The max_open of rule {{ $labels.rule }} on {{ $labels.instance }} cannot see its server."
          description: It refuses nobody there. limiter-agent status says why.

      - alert: LimiterMisplaced
        expr: limiter_misplaced > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "A rule or an interface on {{ $labels.instance }} misses its traffic."
          description: limiter-agent status names the right port or interface.

      - alert: LimiterDiskStalled
        expr: limiter_disk_stalled == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Writes to the agent's state_dir on {{ $labels.instance }} are blocked."
          description: Limiting goes on, but bans cannot be changed and events may be lost. Check the disk.
