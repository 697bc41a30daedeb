apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: redis
spec:
  replicas: 1
  serviceName: redis
  podManagementPolicy: Parallel # or a pod that never started would block its own replacement
  selector:
    matchLabels: {app: redis}
  template:
    metadata:
      labels: {app: redis}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 1000, fsGroup: 1000}
      containers:
        - name: redis
          image: redis:8.10.1-alpine@sha256:becdda6c7f4b3fb42e42fd7f120bbf5c54c4caaaf16f26da24e4563d2c1f0576
          command: [redis-server]
          args: [
            /run/fleetgate/password.conf, --dir, /data,
            --appendonly, "yes", --appendfsync, always, --save, "", --maxmemory-policy, noeviction,
            --bind, 0.0.0.0, --port, "0", --tls-port, "6379", --tls-auth-clients, "no",
            --tls-cert-file, /run/fleetgate/tls.crt, --tls-key-file, /run/fleetgate/tls.key,
          ]
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: redis, key: redis-password}
          ports:
            - {name: redis, containerPort: 6379}
          # With -e an error is a failure, such as that Redis is still loading its log. That is no reason to kill it.
          readinessProbe:
            exec:
              command: [redis-cli, -e, --tls, --cacert, /run/fleetgate/ca.crt, -p, "6379", ping]
            timeoutSeconds: 5
          livenessProbe:
            exec:
              command: [redis-cli, --tls, --cacert, /run/fleetgate/ca.crt, -p, "6379", ping]
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {cpu: 1, memory: 1Gi}
          volumeMounts:
            - {name: secrets, mountPath: /run/fleetgate, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: secrets
          secret: {secretName: redis, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: redis
spec:
  selector: {app: redis}
  ports:
    - {name: redis, port: 6379}
