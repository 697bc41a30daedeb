apiVersion: apps/v1
kind: Deployment
metadata:
  name: aggregator
spec:
  replicas: 1
  strategy: {type: Recreate} # a second pod would only stand by, and yet get its share of the calls
  selector:
    matchLabels: {app: aggregator}
  template:
    metadata:
      labels: {app: aggregator}
    spec:
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: aggregator
          image: fleetgate:local
          command: [fleetgate-aggregator]
          envFrom:
            - configMapRef: {name: first-run}
          env:
            - {name: FLEETGATE_LISTEN, value: "0.0.0.0:7000"}
            - {name: FLEETGATE_EVALUATOR, value: "evaluator:7001"}
            - {name: FLEETGATE_REDIS_URL, value: "rediss://redis:6379"}
            - {name: FLEETGATE_REDIS_PASSWORD_FILE, value: /run/fleetgate/redis-password}
            - {name: FLEETGATE_S3_URL, value: "https://minio:9000/fleetgate"}
            - {name: FLEETGATE_S3_ACCESS_KEY_FILE, value: /run/fleetgate/s3-access-key}
            - {name: FLEETGATE_S3_SECRET_KEY_FILE, value: /run/fleetgate/s3-secret-key}
            - {name: FLEETGATE_STORE_CA, value: /run/fleetgate/ca.crt}
            - {name: FLEETGATE_WEBHOOK_URL, valueFrom: {secretKeyRef: {name: webhook, key: url, optional: true}}}
          ports:
            - {name: grpc, containerPort: 7000}
            - {name: metrics, containerPort: 9100}
            - {name: probes, containerPort: 9101}
          resources:
            requests: {cpu: 100m, memory: 384Mi}
            limits: {cpu: 1, memory: 1Gi}
          volumeMounts:
            - {name: secrets, mountPath: /run/fleetgate, readOnly: true}
      volumes:
        - name: secrets
          secret: {secretName: aggregator, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: aggregator
spec:
  selector: {app: aggregator}
  ports:
    - {name: grpc, port: 7000}
---
apiVersion: v1
kind: Service
metadata:
  name: aggregator-metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a pod in trouble is scraped too
  selector: {app: aggregator}
  ports:
    - {name: metrics, port: 9100}
