# Every server reports the whole installation, so these take the maximum and never the sum.
# An EVM replica is a chain, and alerts as one.
groups:
  - name: xchain
    rules:
      - alert: XchainLag
        expr: max by (chain) (xchain_lag_blocks and on (chain) xchain_leader_up == 1) > 10 <= 100
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "Chain {{ $labels.chain }} is {{ $value }} blocks behind" }
      - alert: XchainLag
        expr: max by (chain) (xchain_lag_blocks and on (chain) xchain_leader_up == 1) > 100
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Chain {{ $labels.chain }} is {{ $value }} blocks behind" }
      - alert: XchainReplicaLag
        expr: max by (stream) (xchain_replica_lag_blocks{stream!~"evm/.*"}) > 10 <= 100
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.stream }} is {{ $value }} blocks behind" }
      - alert: XchainReplicaLag
        expr: max by (stream) (xchain_replica_lag_blocks{stream!~"evm/.*"}) > 100
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.stream }} is {{ $value }} blocks behind" }
      - alert: XchainErrorRate
        expr: max by (chain) (xchain_error_ratio) > 0.01 <= 0.05
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "Chain {{ $labels.chain }}: {{ $value | humanizePercentage }} of requests and jobs fail" }
      - alert: XchainErrorRate
        expr: max by (chain) (xchain_error_ratio) > 0.05
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "Chain {{ $labels.chain }}: {{ $value | humanizePercentage }} of requests and jobs fail" }
      - alert: XchainStalled
        expr: max by (chain) (xchain_stalled and on (chain) xchain_leader_up == 1) > 0
        for: 1m
        labels: { severity: warning }
        annotations: { summary: "Chain {{ $labels.chain }} stands still; xchain status says why" }
      - alert: XchainWorkerDown
        expr: max(xchain_workers_down) > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "{{ $value }} of the workers died or hang" }
      - alert: XchainNoWorkers
        expr: max(xchain_workers_wanted unless xchain_workers > 0) > 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No worker is running" }
      - alert: XchainLeaderDown
        expr: max by (chain) (xchain_leader_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "The leader of chain {{ $labels.chain }} has died" }
      - alert: XchainParkedBlock
        expr: max by (chain) (xchain_parked_blocks) > 0
        labels: { severity: critical }
        annotations: { summary: "Chain {{ $labels.chain }} has {{ $value }} parked" }
      - alert: XchainHalt
        expr: max by (chain) (xchain_halted) > 0
        labels: { severity: critical }
        annotations: { summary: "Chain {{ $labels.chain }} is halted" }
      - alert: XchainReplicaHalt
        expr: max by (stream) (xchain_replica_halted{stream!~"evm/.*"}) > 0
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.stream }} is halted" }
      - alert: XchainUnreachable
        expr: max(up{job="xchain"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations: { summary: "No xchain server gives metrics; its database may be away" }
