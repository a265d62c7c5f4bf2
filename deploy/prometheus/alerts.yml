groups:
  - name: apportion
    rules:
      - alert: ApportionHasNoLeader
        expr: (sum(apportion_leader) or vector(0)) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No coordinator leads. Running jobs go on, and nothing new is granted.

      - alert: ApportionIsNotReady
        expr: apportion_ready == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot use its database."

      - alert: ApportionCapIsPassed
        expr: apportion_used > apportion_max
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "Tenant {{ $labels.tenant }} is above its max of {{ $labels.resource }}. An attached application may be ignoring its grant."

      - alert: ApportionHasOvershoot
        expr: max by (tenant) (apportion_overshoot{tenant!="/"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Tenant {{ $labels.tenant }} holds capacity that no cap admitted. `apportion status` names the application."

      - alert: ApportionGuaranteeIsUnmet
        expr: min by (tenant) (apportion_used < bool apportion_guaranteed) == 1 and on (tenant) apportion_waiting{reason=~"cluster_full|hand_over"}
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Tenant {{ $labels.tenant }} waits while it is below its guarantee."

      - alert: ApportionCannotLaunch
        expr: sum by (tenant) (apportion_waiting{reason=~"launch_backoff|blocked"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Executors of tenant {{ $labels.tenant }} do not start. `apportion status` says why."

      - alert: ApportionDriversAreAbsent
        expr: sum by (tenant) (apportion_applications{state="absent"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Drivers of tenant {{ $labels.tenant }} are out of reach, and may be holding capacity."

      - alert: ApportionCommitsAreSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(apportion_commit_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Writes to the database take over a second, and every launch waits for one.
