# Kustomize reads no file outside its own folder, so k8s/base takes the rules through this one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: prometheus-rules
    files: [alerts.yml]
