# Run with: promtool test rules alerts_test.yml
# In each test all is well for ten minutes, and then the trouble starts.
rule_files:
  - alerts.yml

tests:
  - interval: 1m
    input_series:
      - series: 'up{job="limiter",instance="a"}'
        values: 1x9 0x30
      - series: 'up{job="other",instance="a"}'
        values: 0x40
    alert_rule_test:
      - { alertname: LimiterDown, eval_time: 10m, exp_alerts: [] }
      - alertname: LimiterDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: a, job: limiter, severity: critical }
            exp_annotations:
              summary: The agent on a does not answer.
              description: Check that limiter-agent is running, and read its log.

  - interval: 1m
    input_series:
      - series: 'limiter_attached{instance="a",iface="eth0",mode="native"}'
        values: 1x9 0x30
    alert_rule_test:
      - { alertname: LimiterDetached, eval_time: 10m, exp_alerts: [] }
      - alertname: LimiterDetached
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: a, iface: eth0, mode: native, severity: critical }
            exp_annotations:
              summary: eth0 on a is not protected.
              description: Run limiter-agent status, and check that the interface exists.

  - interval: 1m
    input_series:
      - series: 'limiter_reload_ok{instance="a"}'
        values: 1x9 0x30
    alert_rule_test:
      - { alertname: LimiterReloadFailed, eval_time: 10m, exp_alerts: [] }
      - alertname: LimiterReloadFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: The agent on a still enforces its earlier rules.
              description: Run limiter-agent reload to see what is wrong.

  - interval: 1m
    input_series:
      - series: 'limiter_failures_total{instance="a",cause="table_full"}'
        values: 0x9 5+5x30
    alert_rule_test:
      - { alertname: LimiterFailures, eval_time: 10m, exp_alerts: [] }
      - alertname: LimiterFailures
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: a, cause: table_full, severity: warning }
            exp_annotations:
              summary: The agent on a keeps failing with table_full.
              description: Read its log. For table_full, raise max_keys.

  - interval: 1m
    input_series:
      - series: 'limiter_packets_total{instance="a",rule="web",verdict="passed"}'
        values: 0+60x40
      - series: 'limiter_packets_total{instance="a",rule="web",verdict="dropped"}'
        values: 0x9 600+600x30
      - series: 'limiter_packets_total{instance="a",rule="trial",verdict="would_refuse"}'
        values: 0+600x40
    alert_rule_test:
      - { alertname: LimiterRefusingMostTraffic, eval_time: 10m, exp_alerts: [] }
      - alertname: LimiterRefusingMostTraffic
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: a, rule: web, severity: warning }
            exp_annotations:
              summary: Rule web on a refuses most packets.
              description: Run limiter-agent top to tell a flood from a rate that is too low.

  - interval: 1m
    input_series:
      - series: 'limiter_packets_total{instance="a",rule="web",verdict="challenged"}'
        values: 0+60000x9 600000+6000000x30
      - series: 'limiter_packets_total{instance="a",rule="web",verdict="passed"}'
        values: 0+60000x40
    alert_rule_test:
      - { alertname: LimiterForgedSynFlood, eval_time: 10m, exp_alerts: [] }
      - alertname: LimiterForgedSynFlood
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: a, rule: web, severity: warning }
            exp_annotations:
              summary: Few of the cookies of rule web on a come back.
              description: The SYNs are forged, or replies do not leave the interface. Try to connect.

  - interval: 1m
    input_series:
      - series: 'limiter_failures_total{instance="a",cause="splices_full"}'
        values: 0x10 5+5x30
    alert_rule_test:
      - { alertname: LimiterSplicesFull, eval_time: 10m, exp_alerts: [] }
      - alertname: LimiterSplicesFull
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: a, cause: splices_full, severity: critical }
            exp_annotations:
              summary: The agent on a refuses clients that passed their challenge.
              description: Its table of challenged connections is full. Raise max_keys.

  - interval: 1m
    input_series:
      - series: 'limiter_failures_total{instance="a",cause="refused_overflow"}'
        values: 0x9 5+5x30
    alert_rule_test:
      - alertname: LimiterFailures
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: a, cause: refused_overflow, severity: warning }
            exp_annotations:
              summary: The agent on a keeps failing with refused_overflow.
              description: >-
                Read its log. Refused keys alone fill the table, so further ones may get a fresh burst.
                Raise max_keys, or lower ipv4_prefix or ipv6_prefix.

  - interval: 1m
    input_series:
      - series: 'limiter_max_open_blind{instance="a",rule="web"}'
        values: 1x5 0x5 1x20
    alert_rule_test:
      - { alertname: LimiterCapBlind, eval_time: 20m, exp_alerts: [] }
      - alertname: LimiterCapBlind
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: a, rule: web, severity: warning }
            exp_annotations:
              summary: The max_open of rule web on a cannot see its server.
              description: It refuses nobody there. limiter-agent status says why.

  - interval: 1m
    input_series:
      - series: 'limiter_misplaced{instance="a"}'
        values: 1x5 0x5 2x20
    alert_rule_test:
      - { alertname: LimiterMisplaced, eval_time: 20m, exp_alerts: [] }
      - alertname: LimiterMisplaced
        eval_time: 30m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: A rule or an interface on a misses its traffic.
              description: limiter-agent status names the right port or interface.
