# docs/monitoring.md has the runbook. A standby aggregator repeats the store's series, hence max and never sum.
groups:
  - name: fleetgate-pages
    rules:
      - alert: RunFailed
        expr: max by (run_id) (fleetgate_run_failed) == 1
        labels: {severity: page}
        annotations:
          summary: Run {{ $labels.run_id }} failed
          runbook: docs/monitoring.md#runfailed

      - alert: RunStalled
        expr: max by (run_id) (fleetgate_seconds_since_progress) > 15 * 60
        labels: {severity: page}
        annotations:
          summary: Run {{ $labels.run_id }} has made no progress for 15 minutes
          runbook: docs/monitoring.md#runstalled

      - alert: RunNotPlayed
        expr: >-
          (max(fleetgate_queued_runs) > 0 or max(fleetgate_run_state{state="running"}) == 1)
          unless max(fleetgate_playing) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: A run is waiting, and no aggregator plays it
          runbook: docs/monitoring.md#runnotplayed

      - alert: ServiceDown
        expr: up{job=~"aggregator|evaluator|client"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The {{ $labels.job }} at {{ $labels.instance }} does not answer
          runbook: docs/monitoring.md#servicedown

      # A target that leaves service discovery has no `up` to be 0. Targets are counted, since a replaced pod
      # may have a new name, and a count must have held for 7 minutes, since a rollout may add a pod for a while
      # and a restarted Prometheus counts old targets for 5.
      - alert: ServiceVanished
        expr: >-
          absent(up{job="aggregator"}) or absent(up{job="evaluator"})
          or (
            max_over_time(min_over_time(count by (job) (up{job=~"aggregator|evaluator|client"})[7m:1m])[1h:1m])
            > (count by (job) (up) or 0 * count by (job) (last_over_time(up[1h])))
          )
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Job {{ $labels.job }} has lost a target
          runbook: docs/monitoring.md#servicevanished

      - alert: StoreDown
        expr: min by (store) (fleetgate_store_up) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: An aggregator cannot reach {{ $labels.store }}
          runbook: docs/monitoring.md#storedown

      - alert: CertificateExpiring
        expr: min by (subject) (fleetgate_certificate_expiry_timestamp_seconds) - time() < 14 * 86400
        labels: {severity: page}
        annotations:
          summary: A certificate has under 14 days left ({{ $labels.subject }})
          runbook: docs/monitoring.md#certificateexpiring

  - name: fleetgate-warnings
    rules:
      - alert: RunDiverged
        expr: max by (run_id) (fleetgate_run_state{state="diverged"}) == 1
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.run_id }} diverged
          runbook: docs/monitoring.md#rundiverged

      - alert: TrainingUnhealthy
        expr: >-
          max by (run_id, mark) (fleetgate_health_breached) == 1
          and on (run_id) fleetgate_run_state{state="running"} == 1
        labels: {severity: warning}
        annotations:
          summary: The share of {{ $labels.mark }} in run {{ $labels.run_id }} is outside its limit
          runbook: docs/monitoring.md#trainingunhealthy

      - alert: PassTooWeak
        expr: >-
          max by (run_id) (fleetgate_pass_weak) == 1
          and on (run_id) fleetgate_run_state{state="running"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: PASS has too few episodes in run {{ $labels.run_id }}
          runbook: docs/monitoring.md#passtooweak

      # A barred client makes every later round PARTIAL, which is no news.
      - alert: RoundFlagged
        expr: >-
          max by (run_id, flag) (increase(
            fleetgate_flags_total{flag=~"WEIGHT_COLLAPSE|PARTIAL|MULTIPLIER_RESET|SUM_REFUSED|BUDGET_SPENT"}[1h]
          )) > 0
          unless label_replace(
            max by (run_id) (increase(fleetgate_left_out_total{cause!="barred"}[1h])) == 0, "flag", "PARTIAL", "", ""
          )
        labels: {severity: warning}
        annotations:
          summary: A round of run {{ $labels.run_id }} was flagged {{ $labels.flag }}
          runbook: docs/monitoring.md#roundflagged

      # No client can be barred from a run that has ended for good.
      - alert: ClientSuspect
        expr: >-
          max by (run_id, client, ground) (fleetgate_client_suspect) == 1
          unless on (run_id, client) fleetgate_client_barred == 1
          unless on (run_id) fleetgate_run_state{state=~"completed|diverged"} == 1
        labels: {severity: warning}
        annotations:
          summary: Client {{ $labels.client }} of run {{ $labels.run_id }} is a suspect ({{ $labels.ground }})
          runbook: docs/monitoring.md#clientsuspect

      - alert: ClientSilent
        expr: >-
          max by (run_id, client) (fleetgate_client_silence_seconds) > 5 * 60
          unless on (run_id, client) fleetgate_client_barred == 1
        labels: {severity: warning}
        annotations:
          summary: Client {{ $labels.client }} has sent no heartbeat for 5 minutes
          runbook: docs/monitoring.md#clientsilent

      - alert: UploadsRefused
        expr: max by (reason) (increase(fleetgate_uploads_refused_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Uploads were refused ({{ $labels.reason }})
          runbook: docs/monitoring.md#uploadsrefused

      - alert: CallsRefused
        expr: max by (job, reason) (increase(fleetgate_calls_refused_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.job }} refused calls ({{ $labels.reason }})
          runbook: docs/monitoring.md#callsrefused

      - alert: ServiceRestarting
        expr: changes(process_start_time_seconds{job=~"aggregator|evaluator|client"}[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.job }} at {{ $labels.instance }} keeps restarting
          runbook: docs/monitoring.md#servicerestarting

      - alert: SafetyFalling
        expr: max by (run_id) (fleetgate_safety_falling) == 1
        labels: {severity: warning}
        annotations:
          summary: The working model of run {{ $labels.run_id }} was less safe than a release
          runbook: docs/monitoring.md#safetyfalling

      # Not increase(), which misses an event that came before the run's first scrape.
      - alert: RolledBack
        expr: >-
          max by (run_id) (fleetgate_release_events_total{event="rollback"}) > 0
          unless max by (run_id) (fleetgate_release_events_total{event="rollback"})
          == max by (run_id) (fleetgate_release_events_total{event="rollback"} offset 15m)
        labels: {severity: warning}
        annotations:
          summary: Run {{ $labels.run_id }} went back to an earlier model
          runbook: docs/monitoring.md#rolledback

  - name: fleetgate-news
    rules:
      - alert: ModelReleased
        expr: >-
          max by (run_id) (fleetgate_release_events_total{event="release"}) > 0
          unless max by (run_id) (fleetgate_release_events_total{event="release"})
          == max by (run_id) (fleetgate_release_events_total{event="release"} offset 15m)
        labels: {severity: info}
        annotations:
          summary: Run {{ $labels.run_id }} has a new release
          runbook: docs/monitoring.md#modelreleased
