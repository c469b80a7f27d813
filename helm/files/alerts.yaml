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
          runbook: >-
            If no replica is ready, see docs/operators/monitor.md. If the Lease's renewTime
            advances, scheduling works and only the scrape fails, so check the NetworkPolicy and the
            token. If it stands still, the log says why the Lease cannot be written.
      - alert: ReconcilerLeaderFlapping
        expr: sum(changes(reconciler_leader[15m])) > 6
        labels: {severity: warning}
        annotations:
          summary: The Lease keeps changing hands.
          description: Replicas won or lost the Lease {{ $value }} times in 15 minutes.
          runbook: >-
            Check restart counts, CPU throttling and the API server's latency. If the API server is
            slow, raise settings.leaseSeconds. A failover after a crash then takes as much longer.
      - alert: ReconcilerConfigRefused
        expr: min(reconciler_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The queue config is invalid or gone.
          description: The last good config stays in force. The ConfigMap's events give the cause.
          runbook: >-
            No later edit applies until this is mended. `kubectl events --types=Warning` in the
            scheduler's namespace lists the faults. To drop a ConfigMap for good, create it again
            empty.
      - alert: ReconcilerSchedulingHalted
        expr: sum by (reason) (reconciler_pending_pods{reason=~"NoValidConfig|BindingPaused"}) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: Nothing is being scheduled.
          description: "{{ $value }} pods wait with the reason {{ $labels.reason }}."
          runbook: >-
            For BindingPaused, set reconciler.pauseBinding to false in yunikorn-configs. For
            NoValidConfig, there has never been a good config, so mend it with `reconciler
            validate`.
      - alert: ReconcilerBindingsFailing
        expr: sum(reconciler_pending_pods{reason="SchedulerError"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The API server does not take some bindings.
          description: "{{ $value }} pods have a node but cannot be bound. Their conditions say why."
          runbook: >-
            Look for an admission policy on pods/binding, or a changed ClusterRole. Bindings are
            retried.
      - alert: ReconcilerApiErrors
        expr: >-
          sum(rate(reconciler_api_requests_total{outcome=~"unknown|unreachable"}[5m]))
          / sum(rate(reconciler_api_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Requests to the API server are failing.
          description: "{{ $value | humanizePercentage }} of them time out, get a 5xx or cannot connect."
          runbook: >-
            Check the API server, etcd, and other webhooks that see pods. Capacity stays allocated
            while a write's outcome is unknown, so scheduling slows down. If the scheduler is the
            load, lower settings.concurrentWrites and settings.statusWritesPerSecond.
      - alert: ReconcilerEventLoopLag
        expr: >-
          histogram_quantile(0.99,
          sum by (instance, le) (rate(reconciler_event_loop_lag_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica is short of CPU.
          description: Timers on {{ $labels.instance }} fire over a second late, which risks the Lease.
          runbook: >-
            Remove any CPU limit, request one core, and look for clients that poll large API routes.
            Past that, split the cluster into node pools (docs/operators/install.md).
      - alert: ReconcilerFaults
        expr: sum(increase(reconciler_faults_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The scheduler has met a bug of its own.
          description: An object or a piece of work was set aside. The log has the traceback.
          runbook: >-
            Search the log for `exception`, and report the traceback with the object's manifest.
      - alert: ReconcilerForeignBinds
        expr: sum(increase(reconciler_foreign_binds_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Something else is binding this scheduler's pods.
          description: A second scheduler with the same name may be running, so limits may not hold.
          runbook: >-
            `reconciler preflight` finds a YuniKorn that is still active. Also look in other
            namespaces for a release with the same schedulerName. Stop one of the two.
      - alert: ReconcilerGangsTimingOut
        expr: sum(increase(reconciler_gangs_timed_out_total[1h])) > 3
        labels: {severity: info}
        annotations:
          summary: Gangs are timing out before they get their nodes.
          description: More than 3 gangs were not whole at their timeout in the last hour.
          runbook: >-
            Their pods' events say what was short. Check that the autoscaler adds such nodes, and
            that placeholderTimeoutInSeconds allows for their boot.
      - alert: ReconcilerGangsBelowMinimum
        expr: sum(reconciler_gangs_below_minimum) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Gangs that have lost members keep their nodes.
          description: "{{ $value }} rigid gangs run below their minimum, and probably do no work."
          runbook: >-
            The warning GangBelowMinimum is on each one's oldest running pod, and `reconciler
            explain` says what a replacement lacks. After 30 minutes the gang is requeued if other
            work waits. Delete one that cannot be requeued.
      - alert: ReconcilerAccountsAtRisk
        expr: sum(increase(reconciler_account_faults_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: The accounts' ConfigMap was damaged, deleted or not written.
          description: Scheduling is not affected. The leader writes it again from memory.
          runbook: >-
            The log says `accounts lost`, `history lost` or `write failed`. The replicas still have
            the data, so restart none until a write has succeeded. Keep GitOps tools from pruning
            the scheduler's ConfigMaps.
      - alert: ReconcilerEventsDropped
        expr: sum(increase(reconciler_events_dropped_total[15m])) > 0
        labels: {severity: info}
        annotations:
          summary: Some Kubernetes events were not written.
          description: Scheduling is not affected, and pods' conditions still say why they wait.
          runbook: >-
            Check for a ResourceQuota on events, or raise settings.statusWritesPerSecond.
