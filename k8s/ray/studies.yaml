# Only the head mounts it. It is an object of its own, so that deleting the cluster keeps the studies.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: studies
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 100Gi}
