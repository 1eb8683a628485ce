# Two pods on one GPU, where the Helm chart is installed: `serve` goes first whenever it has work, and `train`
# has the rest. `warpshim/shim: 1` is all that a container needs; the variables are its terms.
# NVIDIA's device plugin must offer each GPU more than once (time-slicing).
apiVersion: v1
kind: Pod
metadata:
  name: serve
  labels: { warpshim-example: serve }
spec:
  restartPolicy: OnFailure
  containers:
    - name: server
      image: your-image
      args: ["python3", "serve.py"]
      env:
        - { name: WARPSHIM_PRIORITY, value: high }
        - { name: WARPSHIM_MEMORY_LIMIT, value: 25% }
      resources:
        limits:
          nvidia.com/gpu: 1
          warpshim/shim: 1
---
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: { warpshim-example: serve }
  restartPolicy: OnFailure
  containers:
    - name: trainer
      image: your-image
      args: ["python3", "train.py"]
      env:
        - { name: WARPSHIM_MEMORY_LIMIT, value: 70% }
      resources:
        limits:
          nvidia.com/gpu: 1
          warpshim/shim: 1
