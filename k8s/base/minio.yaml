apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: minio
spec:
  replicas: 1
  serviceName: minio
  podManagementPolicy: Parallel # or a pod that never started would block its own replacement
  selector:
    matchLabels: {app: minio}
  template:
    metadata:
      labels: {app: minio}
    spec:
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      containers:
        - name: minio
          image: fleetgate-minio:local
          command: [minio]
          args: [server, /data/minio, --address, "0.0.0.0:9000", --certs-dir, /run/fleetgate, --quiet]
          env:
            # By reference, so that without them the pod does not start. MinIO would use its default password.
            - name: MINIO_ROOT_USER
              valueFrom:
                secretKeyRef: {name: minio, key: s3-access-key}
            - name: MINIO_ROOT_PASSWORD
              valueFrom:
                secretKeyRef: {name: minio, key: s3-secret-key}
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: HOME, value: /tmp}
          ports:
            - {name: s3, containerPort: 9000}
          readinessProbe:
            httpGet: {scheme: HTTPS, path: /minio/health/ready, port: s3}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {scheme: HTTPS, path: /minio/health/live, port: s3}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {cpu: 1, memory: 1Gi}
          volumeMounts:
            - {name: secrets, mountPath: /run/fleetgate, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: secrets
          secret: {secretName: minio, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: minio
spec:
  selector: {app: minio}
  ports:
    - {name: s3, port: 9000}
