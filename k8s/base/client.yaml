# Each pod is a site: it hosts the client ids in its certificate, and keeps their multipliers on its volume.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: client
spec:
  replicas: 2 # as many as `fleetgate deploy kubernetes --sites`
  serviceName: client-metrics
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: client}
  template:
    metadata:
      labels: {app: client}
    spec:
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: client
          image: fleetgate:local
          command: [fleetgate-client]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - {name: FLEETGATE_AGGREGATOR, value: "aggregator:7000"}
            - {name: FLEETGATE_WORKERS, value: "1"}
            - {name: FLEETGATE_STATE, value: /data/state}
            - {name: FLEETGATE_CACHE, value: /data/cache}
          ports:
            - {name: metrics, containerPort: 9100}
            - {name: probes, containerPort: 9101}
          resources:
            requests: {cpu: 1, memory: 1280Mi}
            limits: {cpu: 2, memory: 2Gi}
          volumeMounts:
            # A pod sees its own key only. Files mounted like this are renewed only by a restart.
            - {name: secrets, mountPath: /run/fleetgate/tls.crt, subPathExpr: $(POD_NAME).crt, readOnly: true}
            - {name: secrets, mountPath: /run/fleetgate/tls.key, subPathExpr: $(POD_NAME).key, readOnly: true}
            - {name: secrets, mountPath: /run/fleetgate/ca.crt, subPath: ca.crt, readOnly: true}
            - {name: secrets, mountPath: /run/fleetgate/ca.crl, subPath: ca.crl, readOnly: true}
            - {name: secrets, mountPath: /run/fleetgate/limited.json, subPath: limited.json, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: secrets
          secret: {secretName: client, defaultMode: 0440}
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
  name: client-metrics
spec:
  clusterIP: None
  publishNotReadyAddresses: true # a pod in trouble is scraped too
  selector: {app: client}
  ports:
    - {name: metrics, port: 9100}
