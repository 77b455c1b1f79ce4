# Alerts about the daemon itself, for a scrape job named streamdiv. Sensor incidents are delivered by its sinks.
groups:
  - name: streamdiv
    rules:
      - alert: StreamdivDown
        expr: up{job="streamdiv"} == 0 or absent(up{job="streamdiv"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: streamdiv cannot be scraped, so sensors may be unmonitored.

      - alert: StreamdivUnhealthy
        expr: streamdiv_healthy == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Ingestion or detection has stalled. `streamdiv status` shows the cause.

      - alert: StreamdivDegraded
        expr: streamdiv_degradations > 0
        labels: { severity: warning }
        annotations:
          summary: "Faults can be missed because of {{ $labels.cause }}. `streamdiv status` shows the details."

      - alert: StreamdivHearsNothing
        expr: streamdiv_messages_total == streamdiv_messages_total offset 1h
        labels: { severity: warning }
        annotations:
          summary: No message has arrived for an hour or more.

      - alert: StreamdivLosingReadings
        expr: increase(streamdiv_readings_total{outcome="shed"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Readings were shed at a limit, or dropped by the broker.

      - alert: StreamdivSessionLost
        expr: increase(streamdiv_broker_sessions_lost_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.broker }} lost the session and its queue. Check that persistence is enabled."

      - alert: StreamdivJournalFilling
        expr: streamdiv_journal_bytes / streamdiv_journal_limit_bytes > 0.8
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Readings arrive faster than they are processed. At the limit, acknowledgment stops.

      - alert: StreamdivReadingsUnusable
        expr: >-
          sum without (outcome) (rate(streamdiv_readings_total{outcome=~"invalid|late"}[1h]))
          / sum without (outcome) (rate(streamdiv_readings_total[1h])) > 0.2
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: More than a fifth of the readings are invalid or late.

      - alert: StreamdivSinkFailing
        expr: streamdiv_sink_failing == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Alerts are not reaching the sink {{ $labels.sink }}."

      - alert: StreamdivDeadLetters
        expr: streamdiv_sink_dead_letters > 0
        labels: { severity: warning }
        annotations:
          summary: "The sink {{ $labels.sink }} has rejected alerts. `streamdiv dead-letters` lists them."
