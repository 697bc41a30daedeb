# Patched into every Fleetgate pod. Kubernetes' gRPC probes cannot do TLS, so these are HTTP.
- {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: FLEETGATE_PROBES, value: "0.0.0.0:9101"}}
- op: add
  path: /spec/template/spec/containers/0/startupProbe
  value: {httpGet: {path: /healthz, port: probes}, periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 90}
- op: add
  path: /spec/template/spec/containers/0/livenessProbe
  value: {httpGet: {path: /healthz, port: probes}, timeoutSeconds: 5, failureThreshold: 6}
- op: add
  path: /spec/template/spec/containers/0/readinessProbe
  value: {httpGet: {path: /readyz, port: probes}, timeoutSeconds: 5}
