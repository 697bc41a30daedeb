# Kustomize reads no file outside its own folder, so k8s/base takes the config through this one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
secretGenerator: # since a receiver's address or key is often a secret
  - name: alertmanager
    files: [alertmanager.yml]
