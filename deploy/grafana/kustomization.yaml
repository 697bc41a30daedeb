# Kustomize reads no file outside its own folder, so k8s/base takes the board through this one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: grafana-datasources
    files: [provisioning/datasources/prometheus.yml]
  - name: grafana-providers
    files: [provisioning/dashboards/fleetgate.yml]
  - name: grafana-dashboards
    files: [dashboards/fleetgate.json]
