# A Ray cluster for studies. It needs the KubeRay operator, and nothing from ../base. See docs/ray.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fleetgate-ray
resources:
  - namespace.yaml
  - network-policies.yaml
  - studies.yaml
  - cluster.yaml
