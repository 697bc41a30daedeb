# It keeps no state. The volume saves compiling and surveying maps again at each start.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: evaluator
spec:
  replicas: 1
  serviceName: evaluator-metrics
  podManagementPolicy: Parallel # or a pod that never started would block its own replacement
  selector:
    matchLabels: {app: evaluator}
  template:
    metadata:
      labels: {app: evaluator}
    spec:
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: evaluator
          image: fleetgate:local
          command: [fleetgate-evaluator]
          env:
            - {name: FLEETGATE_LISTEN, value: "0.0.0.0:7001"}
            - {name: FLEETGATE_WORKERS, value: "1"}
            - {name: FLEETGATE_CACHE, value: /data/cache}
          ports:
            - {name: grpc, containerPort: 7001}
            - {name: metrics, containerPort: 9100}
            - {name: probes, containerPort: 9101}
          resources:
            requests: {cpu: 1, memory: 1280Mi}
            limits: {cpu: 2, memory: 2560Mi}
          volumeMounts:
            - {name: secrets, mountPath: /run/fleetgate, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: secrets
          secret: {secretName: evaluator, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: evaluator
spec:
  selector: {app: evaluator}
  ports:
    - {name: grpc, port: 7001}
---
apiVersion: v1
kind: Service
metadata:
  name: evaluator-metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a pod in trouble is scraped too
  selector: {app: evaluator}
  ports:
    - {name: metrics, port: 9100}
