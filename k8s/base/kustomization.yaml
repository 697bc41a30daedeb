# The Secrets come from `fleetgate deploy kubernetes`. See docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleetgate
resources:
  - namespace.yaml
  - network-policies.yaml
  - aggregator.yaml
  - evaluator.yaml
  - client.yaml
  - dashboard.yaml
  - redis.yaml
  - minio.yaml
  - prometheus.yaml
  - alertmanager.yaml
  - grafana.yaml
  - ../../deploy/prometheus
  - ../../deploy/alertmanager
  - ../../deploy/grafana
configMapGenerator:
  - name: first-run # a restart does not submit it again; a change does
    literals: [FLEETGATE_PRESET=quick]
  - name: prometheus
    files: [prometheus.yml=scrape-config.yml]
patches:
  - path: confinement.yaml
    target: {kind: Deployment|StatefulSet}
  - path: service-settings.yaml
    target: {kind: Deployment|StatefulSet, name: aggregator|evaluator|client}
  - path: probes.yaml
    target: {kind: Deployment|StatefulSet, name: aggregator|evaluator|client|dashboard}
