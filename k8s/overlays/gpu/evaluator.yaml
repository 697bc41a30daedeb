apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: evaluator
spec:
  template:
    spec:
      # Only this pod tolerates the usual taint of GPU nodes.
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: evaluator
          image: fleetgate:local-cuda
          env:
            # GKE mounts the driver's libraries here, and leaves it to the pod to find them.
            - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
          resources:
            # The CPU figures and 2Gi for CUDA's libraries, which is an allowance and no measurement.
            requests: {memory: 3328Mi, nvidia.com/gpu: 1}
            limits: {memory: 4608Mi, nvidia.com/gpu: 1}
