# `make manifests` writes this file.
# A Prometheus rule file. Every worker reports the same gauges, so they are joined with max.
# A counter first appears at 1, which increase() misses; `unless ... offset` catches that.
groups:
  - name: offramp
    rules:
      - alert: OfframpNoWorker
        expr: absent(offramp_operations)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Offramp worker reports, so no operation moves.
          description: Read the workers' logs and /readyz.

      - alert: OfframpEtcdBlocked
        expr: max by (cluster, cause) (offramp_oldest_blocker_seconds{cause=~"etcd|quorum|lock"}) > 600
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }}: a control-plane change has waited {{ $value | humanizeDuration }} on {{ $labels.cause }}."
          description: Run offramp status, and offramp doctor.

      - alert: OfframpApiServerLeftRunning
        expr: max by (cluster) (offramp_oldest_blocker_seconds{cause="shutdown"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.cluster }}: a removed machine's API server still runs, and other Nodes will go NotReady."
          description: offramp status shows the command that stops it.

      - alert: OfframpNeedsAPerson
        expr: max by (cluster, cause) (offramp_oldest_blocker_seconds{needs="decision", cause!="shutdown"}) > 300
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: an operation will not go on until a person decides."
          description: offramp status shows the command to send.

      - alert: OfframpBlocked
        expr: max by (cluster, cause) (offramp_oldest_blocker_seconds{needs="attention", cause!~"etcd|quorum|lock"}) > 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: an operation has waited {{ $value | humanizeDuration }} on {{ $labels.cause }}."
          description: offramp status shows the blocker and its remedy.

      - alert: OfframpPolicyStalled
        expr: max by (cluster, policy) (offramp_policy_stalled) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: policy {{ $labels.policy }} does nothing for some or all nodes until a person acts."
          description: kubectl get maintenancepolicies says why, and what to run.

      - alert: OfframpLeftPaused
        expr: max by (cluster, kind) (offramp_operations{state="paused"}) > 0
        for: 24h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.cluster }}: a {{ $labels.kind }} has been paused for a day."
          description: Its node may still be cordoned. Resume or abort it.

      - alert: OfframpOperationFailed
        expr: |
          sum by (cluster, kind) (
            (offramp_operations_finished_total{state=~"failed|incomplete"}
              unless offramp_operations_finished_total{state=~"failed|incomplete"} offset 15m)
            or increase(offramp_operations_finished_total{state=~"failed|incomplete"}[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: a {{ $labels.kind }} failed."
          description: offramp status lists it, with the reason.

      - alert: OfframpForcedPods
        expr: |
          sum by (cluster) (
            (offramp_forced_pods_total unless offramp_forced_pods_total offset 15m)
            or increase(offramp_forced_pods_total[15m])
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: a drain reached its limit and deleted pods past their budgets."
          description: offramp status NODE names the pods, and who set the limit.

      - alert: OfframpLeadershipChurn
        expr: sum by (cluster) (increase(offramp_leader_transfers_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cluster }}: etcd leadership keeps having to be moved."
          description: Look for elections in etcd's logs.

      - alert: OfframpWorkflowTasksFailing
        expr: sum by (task_queue) (rate(temporal_workflow_task_execution_failed_total{task_queue=~"offramp-.*"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.task_queue }}: a workflow cannot make progress."
          description: The Temporal UI shows the error. Check that all workers are of one release.
