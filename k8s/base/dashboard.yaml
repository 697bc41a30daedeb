# It keeps no state. Its volume holds the compiled code and the maps of replays, for as long as the pod lives.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dashboard
spec:
  replicas: 1
  selector:
    matchLabels: {app: dashboard}
  template:
    metadata:
      labels: {app: dashboard}
    spec:
      securityContext: {runAsUser: 10001, runAsGroup: 10001, fsGroup: 10001}
      # Gives MinIO the dashboard's user, who can only read, and exits. Only this container mounts MinIO's root key.
      initContainers:
        - name: minio-reader
          image: fleetgate:local
          command: [fleetgate, deploy, minio-reader, "minio:9000", fleetgate, /run/fleetgate]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: 1, memory: 512Mi}
          volumeMounts:
            - {name: minio-reader, mountPath: /run/fleetgate, readOnly: true}
      containers:
        - name: dashboard
          image: fleetgate:local
          command: [fleetgate-dashboard]
          env:
            - {name: FLEETGATE_LISTEN, value: "0.0.0.0:8000"}
            - {name: FLEETGATE_HTTP, value: "1"} # no network policy lets anything in; forward the port
            - {name: FLEETGATE_DASHBOARD_TOKEN_FILE, value: /run/fleetgate/dashboard-token}
            - {name: FLEETGATE_CACHE, value: /data/cache}
            - {name: FLEETGATE_REDIS_URL, value: "rediss://redis:6379"}
            - {name: FLEETGATE_REDIS_USERNAME, value: reader}
            - {name: FLEETGATE_REDIS_PASSWORD_FILE, value: /run/fleetgate/redis-reader-password}
            - {name: FLEETGATE_S3_URL, value: "https://minio:9000/fleetgate"}
            - {name: FLEETGATE_S3_ACCESS_KEY_FILE, value: /run/fleetgate/s3-access-key}
            - {name: FLEETGATE_S3_SECRET_KEY_FILE, value: /run/fleetgate/s3-secret-key}
            - {name: FLEETGATE_STORE_CA, value: /run/fleetgate/ca.crt}
          ports:
            - {name: http, containerPort: 8000}
            - {name: probes, containerPort: 9101}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
            limits: {cpu: 2, memory: 2560Mi} # a replay starts a simulator
          volumeMounts:
            - {name: secrets, mountPath: /run/fleetgate, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: secrets
          secret: {secretName: dashboard, defaultMode: 0440}
        - name: minio-reader
          secret: {secretName: minio-reader, defaultMode: 0440}
        - {name: data, emptyDir: {sizeLimit: 2Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: dashboard
spec:
  selector: {app: dashboard}
  ports:
    - {name: http, port: 8000}
