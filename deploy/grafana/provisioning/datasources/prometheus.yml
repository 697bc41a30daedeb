apiVersion: 1
datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: $FLEETGATE_PROMETHEUS_URL
    isDefault: true
