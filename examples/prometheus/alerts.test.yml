rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: heaptally_live_bytes{instance="leaks"}
        values: 100000000+1000000x360
      - series: heaptally_live_bytes{instance="flat"}
        values: 100000000+0x360
      - series: heaptally_live_bytes{instance="fills a cache"}
        values: 100000000+5000000x90 550000000+0x270
      - series: heaptally_live_bytes{instance="works in batches"}
        values: 0+9000000x49 0+9000000x49 0+9000000x49 0+9000000x49 0+9000000x49 0+9000000x49 0+9000000x49 0+9000000x11
    alert_rule_test:
      - eval_time: 2h
        alertname: HeapGrowsSteadily
      - eval_time: 5h
        alertname: HeapGrowsSteadily
        exp_alerts:
          - exp_labels: { instance: leaks, severity: warning }
            exp_annotations:
              summary: The heap of leaks has grown for three hours
              description: Fetch /debug/pprof/heap twice, some minutes apart, and run `heaptally diff` on the two.
