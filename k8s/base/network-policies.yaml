# A flow must be allowed at both ends. The kubelet's probes and `kubectl port-forward` need no rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: deny-all
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dns
spec:
  podSelector:
    matchExpressions: [{key: app, operator: In, values: [aggregator, client, dashboard, prometheus, alertmanager, grafana]}]
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
          podSelector: {matchLabels: {k8s-app: kube-dns}}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: aggregator
spec:
  podSelector: {matchLabels: {app: aggregator}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: client}}}]
      ports: [{port: 7000}]
    - from: [{podSelector: {matchLabels: {app: prometheus}}}]
      ports: [{port: 9100}]
  egress:
    - to: [{podSelector: {matchLabels: {app: evaluator}}}]
      ports: [{port: 7001}]
    - to: [{podSelector: {matchLabels: {app: redis}}}]
      ports: [{port: 6379}]
    - to: [{podSelector: {matchLabels: {app: minio}}}]
      ports: [{port: 9000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: evaluator
spec:
  podSelector: {matchLabels: {app: evaluator}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: aggregator}}}]
      ports: [{port: 7001}]
    - from: [{podSelector: {matchLabels: {app: prometheus}}}]
      ports: [{port: 9100}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: client
spec:
  podSelector: {matchLabels: {app: client}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: prometheus}}}]
      ports: [{port: 9100}]
  egress:
    - to: [{podSelector: {matchLabels: {app: aggregator}}}]
      ports: [{port: 7000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dashboard
spec:
  podSelector: {matchLabels: {app: dashboard}}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {matchLabels: {app: redis}}}]
      ports: [{port: 6379}]
    - to: [{podSelector: {matchLabels: {app: minio}}}]
      ports: [{port: 9000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: redis
spec:
  podSelector: {matchLabels: {app: redis}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: aggregator}}}, {podSelector: {matchLabels: {app: dashboard}}}]
      ports: [{port: 6379}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: minio
spec:
  podSelector: {matchLabels: {app: minio}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: aggregator}}}, {podSelector: {matchLabels: {app: dashboard}}}]
      ports: [{port: 9000}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: prometheus
spec:
  podSelector: {matchLabels: {app: prometheus}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: grafana}}}]
      ports: [{port: 9090}]
  egress:
    - to: [{podSelector: {matchLabels: {app: aggregator}}}]
      ports: [{port: 9100}]
    - to: [{podSelector: {matchLabels: {app: evaluator}}}]
      ports: [{port: 9100}]
    - to: [{podSelector: {matchLabels: {app: client}}}]
      ports: [{port: 9100}]
    - to: [{podSelector: {matchLabels: {app: alertmanager}}}]
      ports: [{port: 9093}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: grafana
spec:
  podSelector: {matchLabels: {app: grafana}}
  policyTypes: [Egress]
  egress:
    - to: [{podSelector: {matchLabels: {app: prometheus}}}]
      ports: [{port: 9090}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: alertmanager
spec:
  podSelector: {matchLabels: {app: alertmanager}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {app: prometheus}}}]
      ports: [{port: 9093}]
