# Prometheus rules for a scrape job named binspool.
groups:
  - name: binspool
    rules:
      - alert: BinspoolDown
        expr: up{job="binspool"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "binspool on {{ $labels.instance }} does not answer"
          description: "`binspool status` shows its last error. The source's binlog expires meanwhile."
      - alert: BinspoolStuck
        expr: binspool_healthy == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "binspool on {{ $labels.instance }} does not advance"
          description: "It lacks space, cannot reach its source, or has a sink that has stopped. `binspool status` says which."
      - alert: BinspoolBehind
        expr: binspool_lag_seconds > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Capture on {{ $labels.instance }} is {{ $value | humanizeDuration }} behind"
          description: "If the lag reaches the source's binlog retention, changes are lost."
      - alert: BinspoolReconnecting
        expr: increase(binspool_reconnects_total[15m]) > 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Capture on {{ $labels.instance }} keeps losing its connection"
          description: "Its log gives the reason for each loss."
      - alert: BinspoolSkippedChanges
        expr: increase(binspool_skipped_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Capture on {{ $labels.instance }} passed over changes that were not logged as rows"
          description: "Its log names each table and position. Copies of those tables now differ from the source."
      - alert: BinspoolNearMaxBytes
        expr: binspool_log_bytes / binspool_log_max_bytes > 0.9 and on (job, instance) binspool_reader_lag_transactions > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The log on {{ $labels.instance }} is at {{ $value | humanizePercentage }} of --max-bytes"
          description: "A sink or consumer is behind and holds history. Capture pauses at the limit."
      - alert: BinspoolDiskFilling
        expr: predict_linear(binspool_disk_free_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "The disk of {{ $labels.instance }} will be full within six hours"
          description: "Add space, lower the retention, or remove a consumer that has been abandoned."
      - alert: BinspoolReaderStalled
        expr: binspool_reader_lag_transactions > 0 and changes(binspool_reader_next_txn[15m]) == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.kind }} {{ $labels.name }} on {{ $labels.instance }} has stopped reading"
          description: "The log keeps all that it has not had. If it is gone for good, run `binspool consumers --remove`."
