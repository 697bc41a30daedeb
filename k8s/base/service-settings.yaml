# Patched into the aggregator, the evaluator and the clients.
- {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: FLEETGATE_TLS, value: /run/fleetgate}}
- {op: add, path: /spec/template/spec/containers/0/env/-, value: {name: FLEETGATE_METRICS, value: "0.0.0.0:9100"}}
