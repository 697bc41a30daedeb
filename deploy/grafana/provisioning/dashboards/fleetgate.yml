apiVersion: 1
providers:
  - name: fleetgate
    type: file
    disableDeletion: true
    options:
      path: /etc/grafana/dashboards
