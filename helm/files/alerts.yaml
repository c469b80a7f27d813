# A Prometheus rule file. It assumes that one Prometheus scrapes one installation.
groups:
  - name: gang-reconciler
    rules:
      - alert: ReconcilerNoLeader
        expr: absent(reconciler_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica is scheduling.
          description: No replica reports that it holds the Lease, so new pods stay Pending.
      - alert: ReconcilerLeaderFlapping
        expr: sum(changes(reconciler_leader[15m])) > 6
        labels: {severity: warning}
        annotations:
          summary: The Lease keeps changing hands.
          description: Replicas won or lost the Lease {{ $value }} times in 15 minutes.
      - alert: ReconcilerConfigRefused
        expr: min(reconciler_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The queue config is invalid or gone.
          description: The last good config stays in force. The ConfigMap's events give the cause.
      - alert: ReconcilerSchedulingHalted
        expr: sum by (reason) (reconciler_pending_pods{reason=~"NoValidConfig|BindingPaused"}) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Nothing is being scheduled.
          description: "{{ $value }} pods wait with the reason {{ $labels.reason }}."
      - alert: ReconcilerBindingsFailing
        expr: sum(reconciler_pending_pods{reason="SchedulerError"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server does not take some bindings.
          description: "{{ $value }} pods have a node but cannot be bound. Their conditions say why."
      - alert: ReconcilerApiErrors
        expr: >-
          sum(rate(reconciler_api_requests_total{outcome=~"unknown|unreachable"}[5m]))
          / sum(rate(reconciler_api_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests to the API server are failing.
          description: "{{ $value | humanizePercentage }} of them time out, get a 5xx or cannot connect."
      - alert: ReconcilerEventLoopLag
        expr: >-
          histogram_quantile(0.99,
          sum by (instance, le) (rate(reconciler_event_loop_lag_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica is short of CPU.
          description: Timers on {{ $labels.instance }} fire over a second late, which risks the Lease.
      - alert: ReconcilerFaults
        expr: sum(increase(reconciler_faults_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The scheduler has met a bug of its own.
          description: An object or a piece of work was set aside. The log has the traceback.
      - alert: ReconcilerForeignBinds
        expr: sum(increase(reconciler_foreign_binds_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Something else is binding this scheduler's pods.
          description: A second scheduler with the same name may be running, so limits may not hold.
      - alert: ReconcilerGangsTimingOut
        expr: sum(increase(reconciler_gangs_timed_out_total[1h])) > 3
        labels: {severity: info}
        annotations:
          summary: Gangs are timing out before they get their room.
          description: More than 3 gangs were not whole at their timeout in the last hour.
      - alert: ReconcilerGangsBelowMinimum
        expr: sum(reconciler_gangs_below_minimum) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Gangs that have lost members are holding room.
          description: "{{ $value }} rigid gangs run below their minimum, and probably do no work."
      - alert: ReconcilerAccountsAtRisk
        expr: sum(increase(reconciler_account_faults_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: The accounts' ConfigMap was damaged, deleted or not written.
          description: Scheduling is not affected. The leader writes it again from memory.
      - alert: ReconcilerEventsDropped
        expr: sum(increase(reconciler_events_dropped_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: Some Kubernetes events were not written.
          description: Scheduling is not affected, and pods' conditions still say why they wait.
