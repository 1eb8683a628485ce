groups:
  - name: warpshim
    rules:
      - alert: WarpshimDown
        expr: up{job="warpshim"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: warpshim's metrics on {{ $labels.instance }} cannot be scraped
          description: Running jobs go on sharing. If the chart's pod is down, no new pod gets warpshim there.

      - alert: WarpshimBadPolicy
        expr: warpshim_policy_good == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The policy on {{ $labels.instance }} has a bad line
          description: The last good one holds, if there was one. `warpshim status` names the line.

      - alert: WarpshimLedgerUnreadable
        expr: warpshim_gpu_ledger_readable == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The ledger of {{ $labels.UUID }} on {{ $labels.Hostname }} cannot be read
          description: Its jobs may not be sharing, and are missing from the metrics. `warpshim status` says why.

      - alert: WarpshimJobUnmeasured
        expr: warpshim_job_measured == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The GPU time of {{ $labels.job_name }} on {{ $labels.Hostname }} is not measured
          description: Its weight and compute limit do not hold. Its log says why.

      # A job under a compute limit waits by design.
      - alert: WarpshimJobStarved
        expr: rate(warpshim_job_wait_seconds_total[5m]) > 0.95 unless warpshim_job_compute_limit_ratio
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job_name }} on {{ $labels.Hostname }} waits {{ $value | humanizePercentage }} of the time"
          description: Jobs of higher priority or weight leave it almost nothing.

      # The second half is for a job that was refused before its first scrape.
      - alert: WarpshimAllocationRefused
        expr: >-
          increase(warpshim_usage_refused_allocations_total[10m]) > 0
          or (warpshim_usage_refused_allocations_total > 0 unless warpshim_usage_refused_allocations_total offset 10m)
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.job_name }} on {{ $labels.Hostname }} has met its memory limit"
          description: An allocation failed with an out-of-memory error.
