# Where alerts go. As it is, they show only on Alertmanager's own page. docs/monitoring.md says how to add a receiver.
route:
  receiver: team
  group_by: [alertname, run_id]
  group_wait: 10s
  repeat_interval: 12h
  routes:
    - matchers: [severity = page]
      receiver: on-call
      repeat_interval: 1h

receivers:
  - name: on-call
  - name: team
