# promtool test rules rules_test.yml
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: a healthy daemon raises nothing, also across a restart
    interval: 1m
    input_series:
      - { series: 'up{job="streamdiv"}', values: 1x60 0 0 1x200 }
      - { series: streamdiv_healthy, values: 1x60 _ _ 0 1x200 }
      - { series: streamdiv_messages_total, values: 0+100x260 }
      - { series: 'streamdiv_readings_total{outcome="accepted"}', values: 0+99x260 }
      - { series: 'streamdiv_readings_total{outcome="invalid"}', values: 0+1x260 }
      - { series: 'streamdiv_readings_total{outcome="shed"}', values: 7x260 }
      - { series: streamdiv_broker_sessions_lost_total, values: 1x260 }
      - { series: streamdiv_journal_bytes, values: 10x260 }
      - { series: streamdiv_journal_limit_bytes, values: 100x260 }
      - { series: streamdiv_sink_failing, values: 0x60 1 1 0x200 }
      - { series: streamdiv_degradations, values: 0x260 }
      - { series: streamdiv_sink_dead_letters, values: 0x260 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[4h])', eval_time: 4h, exp_samples: [] }

  - name: each failure raises its alert
    interval: 1m
    input_series:
      - { series: 'up{job="streamdiv"}', values: 0x120 }
      - { series: streamdiv_healthy, values: 0x120 }
      - { series: streamdiv_messages_total, values: 5x120 }
      - { series: 'streamdiv_readings_total{outcome="accepted"}', values: 0+5x120 }
      - { series: 'streamdiv_readings_total{outcome="late"}', values: 0+5x120 }
      - { series: 'streamdiv_readings_total{outcome="shed"}', values: 0+1x120 }
      - { series: streamdiv_broker_sessions_lost_total, values: 0x100 1x20 }
      - { series: streamdiv_journal_bytes, values: 90x120 }
      - { series: streamdiv_journal_limit_bytes, values: 100x120 }
      - { series: streamdiv_sink_failing, values: 1x120 }
      - { series: streamdiv_degradations, values: 1x120 }
      - { series: streamdiv_sink_dead_letters, values: 1x120 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 2h
        exp_samples: [{ labels: "{}", value: 10 }]

  - name: an idle broker is reported one hour after its last message
    interval: 1m
    input_series:
      - { series: streamdiv_messages_total, values: 0+100x180 18000x120 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertname="StreamdivHearsNothing"})', eval_time: 239m, exp_samples: [] }
      - expr: count(ALERTS{alertname="StreamdivHearsNothing", alertstate="firing"})
        eval_time: 240m
        exp_samples: [{ labels: "{}", value: 1 }]
