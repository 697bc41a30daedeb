# The probes go to each node's raylet. KubeRay's own would ask Ray's dashboard, which the image lacks.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: study
spec:
  rayVersion: 2.61.0 # as in requirements.lock
  authOptions: {mode: token} # the operator makes the token, and gives it to every pod
  # `fleetgate study` runs here, beside the studies' volume. It plays no round, so its CPU may be of any type.
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
      node-manager-port: "6380"
      object-store-memory: "500000000"
      include-dashboard: "false"
      disable-usage-stats: "true"
    template:
      metadata:
        labels: {app: ray}
      spec:
        automountServiceAccountToken: false
        enableServiceLinks: false
        securityContext:
          runAsNonRoot: true
          runAsUser: 10001
          runAsGroup: 10001
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray
            image: fleetgate:local-ray
            env:
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            resources:
              requests: {cpu: 2, memory: 4Gi}
              limits: {cpu: 4, memory: 8Gi}
            startupProbe: {tcpSocket: {port: 6380}, periodSeconds: 5, failureThreshold: 60}
            readinessProbe: {tcpSocket: {port: 6380}}
            livenessProbe: {tcpSocket: {port: 6380}, periodSeconds: 20, failureThreshold: 6}
            securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
            volumeMounts:
              - {name: data, mountPath: /data}
              - {name: tmp, mountPath: /tmp}
        volumes:
          - {name: data, persistentVolumeClaim: {claimName: studies}}
          - {name: tmp, emptyDir: {}}
  # All must have one type of CPU. On a mixed cluster, add a nodeSelector.
  workerGroupSpecs:
    - groupName: workers
      replicas: 2
      minReplicas: 0
      maxReplicas: 100
      rayStartParams:
        node-manager-port: "6380"
        object-store-memory: "500000000"
      template:
        metadata:
          labels: {app: ray}
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 10001
            runAsGroup: 10001
            fsGroup: 10001
            fsGroupChangePolicy: OnRootMismatch
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray
              image: fleetgate:local-ray
              env:
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              resources:
                requests: {cpu: 4, memory: 8Gi}
                limits: {cpu: 4, memory: 8Gi} # KubeRay tells Ray of these CPUs
              startupProbe: {tcpSocket: {port: 6380}, periodSeconds: 5, failureThreshold: 60}
              readinessProbe: {tcpSocket: {port: 6380}}
              livenessProbe: {tcpSocket: {port: 6380}, periodSeconds: 20, failureThreshold: 6}
              securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - {name: data, emptyDir: {}} # the cache of compiled code and maps
            - {name: tmp, emptyDir: {}}
