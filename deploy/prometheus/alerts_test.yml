# promtool test rules deploy/prometheus/alerts_test.yml. Samples are a minute apart.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a failed run pages once for two aggregators, until it is resumed
    interval: 1m
    input_series:
      - {series: 'fleetgate_run_failed{instance="a",run_id="r"}', values: _x4 1x5 stale}
      - {series: 'fleetgate_run_failed{instance="b",run_id="r"}', values: _x4 1x5 stale}
    alert_rule_test:
      - {eval_time: 3m, alertname: RunFailed, exp_alerts: []}
      - eval_time: 5m
        alertname: RunFailed
        exp_alerts:
          - exp_labels: {severity: page, run_id: r}
            exp_annotations: {summary: Run r failed, runbook: docs/monitoring.md#runfailed}
      - {eval_time: 11m, alertname: RunFailed, exp_alerts: []}

  - name: a slow run is not stalled, and a stalled one can recover
    interval: 1m
    input_series:
      - {series: 'fleetgate_seconds_since_progress{run_id="r"}', values: 0+60x20 0x5}
    alert_rule_test:
      - {eval_time: 14m, alertname: RunStalled, exp_alerts: []}
      - eval_time: 16m
        alertname: RunStalled
        exp_alerts:
          - exp_labels: {severity: page, run_id: r}
            exp_annotations: {summary: Run r has made no progress for 15 minutes, runbook: docs/monitoring.md#runstalled}
      - {eval_time: 22m, alertname: RunStalled, exp_alerts: []}

  - name: a queue may wait behind a run in play, but not behind nothing
    interval: 1m
    input_series:
      - {series: 'fleetgate_queued_runs{instance="a"}', values: 1x20 0x10}
      - {series: 'fleetgate_playing{instance="a"}', values: 1x9 0x21}
      - {series: 'fleetgate_playing{instance="b"}', values: 0x31}
    alert_rule_test:
      - {eval_time: 9m, alertname: RunNotPlayed, exp_alerts: []}
      - {eval_time: 12m, alertname: RunNotPlayed, exp_alerts: []}
      - eval_time: 16m
        alertname: RunNotPlayed
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "A run is waiting, and no aggregator plays it", runbook: docs/monitoring.md#runnotplayed}
      - {eval_time: 30m, alertname: RunNotPlayed, exp_alerts: []}

  - name: a running run that nobody takes over
    interval: 1m
    input_series:
      - {series: 'fleetgate_run_state{run_id="r",state="running"}', values: 1x10}
      - {series: 'fleetgate_queued_runs', values: 0x10}
      - {series: 'fleetgate_playing', values: 0x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: RunNotPlayed
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "A run is waiting, and no aggregator plays it", runbook: docs/monitoring.md#runnotplayed}

  - name: a restart does not page, an outage does, and other jobs are not ours
    interval: 1m
    input_series:
      - {series: 'up{job="client",instance="c"}', values: 1 0 0 1 1 0x5}
      - {series: 'up{job="other",instance="o"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 2m, alertname: ServiceDown, exp_alerts: []}
      - eval_time: 8m
        alertname: ServiceDown
        exp_alerts:
          - exp_labels: {severity: page, job: client, instance: c}
            exp_annotations: {summary: The client at c does not answer, runbook: docs/monitoring.md#servicedown}

  - name: one client of two vanishes, then the other; an hour later that counts as meant
    interval: 1m
    input_series:
      - {series: 'up{job="aggregator",instance="a"}', values: 1x120}
      - {series: 'up{job="evaluator",instance="e"}', values: 1x120}
      - {series: 'up{job="client",instance="c0"}', values: 1x30 stale}
      - {series: 'up{job="client",instance="c1"}', values: 1x10 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: ServiceVanished, exp_alerts: []}
      - eval_time: 18m
        alertname: ServiceVanished
        exp_alerts:
          - exp_labels: {severity: page, job: client}
            exp_annotations: {summary: Job client has lost a target, runbook: docs/monitoring.md#servicevanished}
      - eval_time: 80m
        alertname: ServiceVanished
        exp_alerts:
          - exp_labels: {severity: page, job: client}
            exp_annotations: {summary: Job client has lost a target, runbook: docs/monitoring.md#servicevanished}
      - {eval_time: 100m, alertname: ServiceVanished, exp_alerts: []}

  - name: a rollout renames a target; an evaluator that never appeared pages for good
    interval: 1m
    input_series:
      - {series: 'up{job="aggregator",instance="a"}', values: 1x12 stale}
      - {series: 'up{job="aggregator",instance="b"}', values: _x10 1x110}
    alert_rule_test:
      - {eval_time: 4m, alertname: ServiceVanished, exp_alerts: []}
      - eval_time: 25m
        alertname: ServiceVanished
        exp_alerts:
          - exp_labels: {severity: page, job: evaluator}
            exp_annotations: {summary: Job evaluator has lost a target, runbook: docs/monitoring.md#servicevanished}
      - eval_time: 2h
        alertname: ServiceVanished
        exp_alerts:
          - exp_labels: {severity: page, job: evaluator}
            exp_annotations: {summary: Job evaluator has lost a target, runbook: docs/monitoring.md#servicevanished}

  - name: a store that one aggregator cannot reach for a minute
    interval: 1m
    input_series:
      - {series: 'fleetgate_store_up{instance="a",store="redis"}', values: 1 0 1 0x5}
      - {series: 'fleetgate_store_up{instance="b",store="redis"}', values: 1x8}
      - {series: 'fleetgate_store_up{instance="a",store="s3"}', values: 1x8}
    alert_rule_test:
      - {eval_time: 1m, alertname: StoreDown, exp_alerts: []}
      - eval_time: 5m
        alertname: StoreDown
        exp_alerts:
          - exp_labels: {severity: page, store: redis}
            exp_annotations: {summary: An aggregator cannot reach redis, runbook: docs/monitoring.md#storedown}

  - name: a certificate with 14 days and 10 minutes left, renewed after 20 minutes
    interval: 1m
    input_series:
      - {series: 'fleetgate_certificate_expiry_timestamp_seconds{subject="s"}', values: 1210200x20 31536000x5}
    alert_rule_test:
      - {eval_time: 9m, alertname: CertificateExpiring, exp_alerts: []}
      - eval_time: 11m
        alertname: CertificateExpiring
        exp_alerts:
          - exp_labels: {severity: page, subject: s}
            exp_annotations: {summary: A certificate has under 14 days left (s), runbook: docs/monitoring.md#certificateexpiring}
      - {eval_time: 22m, alertname: CertificateExpiring, exp_alerts: []}

  - name: a run diverges
    interval: 1m
    input_series:
      - {series: 'fleetgate_run_state{run_id="r",state="running"}', values: 1x4 0x5}
      - {series: 'fleetgate_run_state{run_id="r",state="diverged"}', values: 0x4 1x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: RunDiverged, exp_alerts: []}
      - eval_time: 6m
        alertname: RunDiverged
        exp_alerts:
          - exp_labels: {severity: warning, run_id: r}
            exp_annotations: {summary: Run r diverged, runbook: docs/monitoring.md#rundiverged}

  - name: health warns while the run lasts
    interval: 1m
    input_series:
      - {series: 'fleetgate_run_state{run_id="r",state="running"}', values: 1x9 0x5}
      - {series: 'fleetgate_health_breached{run_id="r",mark="REVERT"}', values: 0x4 1x10}
      - {series: 'fleetgate_health_breached{run_id="r",mark="ACCEPT"}', values: 0x15}
    alert_rule_test:
      - {eval_time: 4m, alertname: TrainingUnhealthy, exp_alerts: []}
      - eval_time: 6m
        alertname: TrainingUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, run_id: r, mark: REVERT}
            exp_annotations: {summary: The share of REVERT in run r is outside its limit, runbook: docs/monitoring.md#trainingunhealthy}
      - {eval_time: 11m, alertname: TrainingUnhealthy, exp_alerts: []}

  - name: a weak PASS warns while the run lasts
    interval: 1m
    input_series:
      - {series: 'fleetgate_run_state{run_id="r",state="running"}', values: 1x20 0x5}
      - {series: 'fleetgate_pass_weak{run_id="r"}', values: 1x26}
    alert_rule_test:
      - {eval_time: 10m, alertname: PassTooWeak, exp_alerts: []}
      - eval_time: 16m
        alertname: PassTooWeak
        exp_alerts:
          - exp_labels: {severity: warning, run_id: r}
            exp_annotations: {summary: PASS has too few episodes in run r, runbook: docs/monitoring.md#passtooweak}
      - {eval_time: 22m, alertname: PassTooWeak, exp_alerts: []}

  - name: a new flag warns for an hour; old counts after a restart, and routine flags, do not
    interval: 1m
    input_series:
      - {series: 'fleetgate_flags_total{run_id="r",flag="WEIGHT_COLLAPSE"}', values: 0x9 1x70}
      - {series: 'fleetgate_flags_total{run_id="r",flag="PARTIAL"}', values: 3x2 stale _ 3x75}
      - {series: 'fleetgate_flags_total{run_id="r",flag="FT_APPLIED"}', values: 0+1x80}
    alert_rule_test:
      - {eval_time: 9m, alertname: RoundFlagged, exp_alerts: []}
      - eval_time: 11m
        alertname: RoundFlagged
        exp_alerts:
          - exp_labels: {severity: warning, run_id: r, flag: WEIGHT_COLLAPSE}
            exp_annotations: {summary: A round of run r was flagged WEIGHT_COLLAPSE, runbook: docs/monitoring.md#roundflagged}
      - {eval_time: 75m, alertname: RoundFlagged, exp_alerts: []}

  - name: a round without a step warns, and so does a late client, but not a barred one
    interval: 1m
    input_series:
      - {series: 'fleetgate_flags_total{run_id="r",flag="SUM_REFUSED"}', values: 0x4 1x10}
      - {series: 'fleetgate_flags_total{run_id="r",flag="BUDGET_SPENT"}', values: 0x4 1x10}
      - {series: 'fleetgate_flags_total{run_id="r",flag="PARTIAL"}', values: 0+1x15}
      - {series: 'fleetgate_left_out_total{run_id="r",cause="barred"}', values: 0+1x15}
      - {series: 'fleetgate_left_out_total{run_id="r",cause="late"}', values: 0x9 1x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: RoundFlagged, exp_alerts: []}
      - eval_time: 6m
        alertname: RoundFlagged
        exp_alerts:
          - &refused
            exp_labels: {severity: warning, run_id: r, flag: SUM_REFUSED}
            exp_annotations: {summary: A round of run r was flagged SUM_REFUSED, runbook: docs/monitoring.md#roundflagged}
          - &spent
            exp_labels: {severity: warning, run_id: r, flag: BUDGET_SPENT}
            exp_annotations: {summary: A round of run r was flagged BUDGET_SPENT, runbook: docs/monitoring.md#roundflagged}
      - eval_time: 11m
        alertname: RoundFlagged
        exp_alerts:
          - *refused
          - *spent
          - exp_labels: {severity: warning, run_id: r, flag: PARTIAL}
            exp_annotations: {summary: A round of run r was flagged PARTIAL, runbook: docs/monitoring.md#roundflagged}

  - name: a suspect warns while it is not barred, until the run ends
    interval: 1m
    input_series:
      - {series: 'fleetgate_client_suspect{run_id="r",client="1",ground="size"}', values: 0x1 1x10}
      - {series: 'fleetgate_client_suspect{run_id="r",client="1",ground="drift"}', values: 0x12}
      - {series: 'fleetgate_client_barred{run_id="r",client="0"}', values: 1x12}
      - {series: 'fleetgate_client_barred{run_id="r",client="1"}', values: 0x3 1x1 0x6}
      - {series: 'fleetgate_run_state{run_id="r",state="completed"}', values: 0x8 1x3}
    alert_rule_test:
      - {eval_time: 1m, alertname: ClientSuspect, exp_alerts: []}
      - eval_time: 3m
        alertname: ClientSuspect
        exp_alerts: &suspect
          - exp_labels: {severity: warning, run_id: r, client: '1', ground: size}
            exp_annotations: {summary: Client 1 of run r is a suspect (size), runbook: docs/monitoring.md#clientsuspect}
      - {eval_time: 5m, alertname: ClientSuspect, exp_alerts: []}
      - {eval_time: 7m, alertname: ClientSuspect, exp_alerts: *suspect}
      - {eval_time: 10m, alertname: ClientSuspect, exp_alerts: []}

  - name: one client falls silent, and so does one that is barred
    interval: 1m
    input_series:
      - {series: 'fleetgate_client_silence_seconds{run_id="r",client="0"}', values: 3x10}
      - {series: 'fleetgate_client_silence_seconds{run_id="r",client="1"}', values: 0+60x10}
      - {series: 'fleetgate_client_silence_seconds{run_id="r",client="2"}', values: 0+60x10}
      - {series: 'fleetgate_client_barred{run_id="r",client="1"}', values: 0x10}
      - {series: 'fleetgate_client_barred{run_id="r",client="2"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: ClientSilent, exp_alerts: []}
      - eval_time: 6m
        alertname: ClientSilent
        exp_alerts:
          - exp_labels: {severity: warning, run_id: r, client: '1'}
            exp_annotations: {summary: Client 1 has sent no heartbeat for 5 minutes, runbook: docs/monitoring.md#clientsilent}

  - name: the first refused upload counts, and so does a later one
    interval: 1m
    input_series:
      - {series: 'fleetgate_uploads_refused_total{reason="stale"}', values: 0x4 1x24 2x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: UploadsRefused, exp_alerts: []}
      - eval_time: 6m
        alertname: UploadsRefused
        exp_alerts:
          - exp_labels: {severity: warning, reason: stale}
            exp_annotations: {summary: Uploads were refused (stale), runbook: docs/monitoring.md#uploadsrefused}
      - {eval_time: 25m, alertname: UploadsRefused, exp_alerts: []}
      - eval_time: 31m
        alertname: UploadsRefused
        exp_alerts:
          - exp_labels: {severity: warning, reason: stale}
            exp_annotations: {summary: Uploads were refused (stale), runbook: docs/monitoring.md#uploadsrefused}

  - name: calls are refused for one reason, then for another
    interval: 1m
    input_series:
      - {series: 'fleetgate_calls_refused_total{job="evaluator",reason="identity"}', values: 0x4 1x30}
      - {series: 'fleetgate_calls_refused_total{job="aggregator",reason="version"}', values: 0x29 1x5}
    alert_rule_test:
      - {eval_time: 4m, alertname: CallsRefused, exp_alerts: []}
      - eval_time: 6m
        alertname: CallsRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: evaluator, reason: identity}
            exp_annotations: {summary: The evaluator refused calls (identity), runbook: docs/monitoring.md#callsrefused}
      - {eval_time: 25m, alertname: CallsRefused, exp_alerts: []}
      - eval_time: 31m
        alertname: CallsRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: aggregator, reason: version}
            exp_annotations: {summary: The aggregator refused calls (version), runbook: docs/monitoring.md#callsrefused}

  - name: the third restart in half an hour
    interval: 1m
    input_series:
      - {series: 'process_start_time_seconds{job="client",instance="c"}', values: 0x4 300x4 600x4 900x4}
    alert_rule_test:
      - {eval_time: 12m, alertname: ServiceRestarting, exp_alerts: []}
      - eval_time: 16m
        alertname: ServiceRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: client, instance: c}
            exp_annotations: {summary: The client at c keeps restarting, runbook: docs/monitoring.md#servicerestarting}

  - name: each release is news for 15 minutes, even one from before the first scrape
    interval: 1m
    input_series:
      - {series: 'fleetgate_release_events_total{run_id="r",event="release"}', values: 1x29 2x30}
      - {series: 'fleetgate_release_events_total{run_id="r",event="rollback"}', values: 0x60}
    alert_rule_test:
      - eval_time: 1m
        alertname: ModelReleased
        exp_alerts: &released
          - exp_labels: {severity: info, run_id: r}
            exp_annotations: {summary: Run r has a new release, runbook: docs/monitoring.md#modelreleased}
      - {eval_time: 1m, alertname: RolledBack, exp_alerts: []}
      - {eval_time: 20m, alertname: ModelReleased, exp_alerts: []}
      - {eval_time: 31m, alertname: ModelReleased, exp_alerts: *released}
      - {eval_time: 50m, alertname: ModelReleased, exp_alerts: []}

  - name: a rollback is told for 15 minutes, and falling safety until a test finds otherwise
    interval: 1m
    input_series:
      - {series: 'fleetgate_release_events_total{run_id="r",event="rollback"}', values: 0x19 1x40}
      - {series: 'fleetgate_safety_falling{run_id="r"}', values: 0x19 1x29 0x10}
    alert_rule_test:
      - {eval_time: 19m, alertname: SafetyFalling, exp_alerts: []}
      - eval_time: 21m
        alertname: RolledBack
        exp_alerts:
          - exp_labels: {severity: warning, run_id: r}
            exp_annotations: {summary: Run r went back to an earlier model, runbook: docs/monitoring.md#rolledback}
      - {eval_time: 40m, alertname: RolledBack, exp_alerts: []}
      - eval_time: 40m
        alertname: SafetyFalling
        exp_alerts:
          - exp_labels: {severity: warning, run_id: r}
            exp_annotations: {summary: The working model of run r was less safe than a release, runbook: docs/monitoring.md#safetyfalling}
      - {eval_time: 52m, alertname: SafetyFalling, exp_alerts: []}
