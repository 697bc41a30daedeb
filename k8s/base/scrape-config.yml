# Pods are found through DNS, so Prometheus needs no rights on the API server, nor a route to it.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: aggregator
    dns_sd_configs:
      - names: [_metrics._tcp.aggregator-metrics]
    scheme: https
    tls_config: &mutual
      ca_file: /run/fleetgate/ca.crt
      cert_file: /run/fleetgate/tls.crt
      key_file: /run/fleetgate/tls.key
      server_name: fleetgate-metrics # in every service's certificate
    relabel_configs: &short-names
      - {source_labels: [__address__], regex: '([^.]+)\..*', target_label: instance}

  - job_name: evaluator
    dns_sd_configs:
      - names: [_metrics._tcp.evaluator-metrics]
    scheme: https
    tls_config: *mutual
    relabel_configs: *short-names

  - job_name: client
    dns_sd_configs:
      - names: [_metrics._tcp.client-metrics]
    scheme: https
    tls_config: *mutual
    relabel_configs: *short-names
