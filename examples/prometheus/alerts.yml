groups:
  - name: heaptally
    rules:
      # The lowest reading of an hour leaves out spikes and temporaries. It must
      # have risen by 16 MiB and 2% in each of the last three hours. A restart, or
      # a cache that fills and stays, fails one of those.
      - alert: HeapGrowsSteadily
        expr: |
          min_over_time(heaptally_live_bytes[1h]) > 1.02 * min_over_time(heaptally_live_bytes[1h] offset 1h) + 16 * 2^20
          and
          min_over_time(heaptally_live_bytes[1h] offset 1h) > 1.02 * min_over_time(heaptally_live_bytes[1h] offset 2h) + 16 * 2^20
          and
          min_over_time(heaptally_live_bytes[1h] offset 2h) > 1.02 * min_over_time(heaptally_live_bytes[1h] offset 3h) + 16 * 2^20
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: The heap of {{ $labels.instance }} has grown for three hours
          description: Fetch /debug/pprof/heap twice, some minutes apart, and run `heaptally diff` on the two.
