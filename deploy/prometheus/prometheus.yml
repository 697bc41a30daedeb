global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: aggregator
    scheme: https
    tls_config: &mutual
      ca_file: /run/fleetgate/ca.crt
      cert_file: /run/fleetgate/tls.crt
      key_file: /run/fleetgate/tls.key
      server_name: fleetgate-metrics # in every service's certificate
    static_configs:
      - targets: ["aggregator:9100"]

  - job_name: evaluator
    scheme: https
    tls_config: *mutual
    static_configs:
      - targets: ["evaluator:9100"]

  - job_name: client
    scheme: https
    tls_config: *mutual
    static_configs:
      - targets: ["site-a:9100", "site-b:9100"]

  # The Compose profile `peer` writes this list. Without it there is nothing to scrape.
  - job_name: peer
    scheme: https
    tls_config: *mutual
    file_sd_configs:
      - files: [/run/fleetgate/peer-targets.json]
