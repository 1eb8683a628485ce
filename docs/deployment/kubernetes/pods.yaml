# Two pods on one GPU: `serve` goes first whenever it has work, and `train` has the rest.
# Their images need not hold warpshim, since an init container copies it in.
# NVIDIA's device plugin must offer each GPU more than once (time-slicing).
apiVersion: v1
kind: Pod
metadata:
  name: serve
  labels: { warpshim-example: serve }
spec:
  restartPolicy: OnFailure
  securityContext:
    runAsUser: 1000
    supplementalGroups: [2000]
  volumes:
    - name: warpshim
      emptyDir: {}
    - name: meeting
      hostPath: { path: /run/warpshim, type: Directory }
  initContainers:
    - name: warpshim
      image: warpshim
      command: ["warpshim", "install", "/opt/warpshim"]
      env: [{ name: NVIDIA_VISIBLE_DEVICES, value: void }]
      volumeMounts:
        - { name: warpshim, mountPath: /opt/warpshim }
  containers:
    - name: serve
      image: your-image
      command: ["/opt/warpshim/warpshim", "run", "--priority", "high", "--memory-limit", "25%", "--"]
      args: ["python3", "serve.py"]
      env:
        - name: POD_NAMESPACE
          valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
        - name: POD_NAME
          valueFrom: { fieldRef: { fieldPath: metadata.name } }
        - name: WARPSHIM_JOB
          value: $(POD_NAMESPACE)/$(POD_NAME)
      resources:
        limits: { nvidia.com/gpu: 1 }
      volumeMounts:
        - { name: warpshim, mountPath: /opt/warpshim, readOnly: true }
        - { name: meeting, mountPath: /run/warpshim }
---
apiVersion: v1
kind: Pod
metadata:
  name: train
  labels: { warpshim-example: train }
spec:
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector:
            matchLabels: { warpshim-example: serve }
  restartPolicy: OnFailure
  securityContext:
    runAsUser: 1000
    supplementalGroups: [2000]
  volumes:
    - name: warpshim
      emptyDir: {}
    - name: meeting
      hostPath: { path: /run/warpshim, type: Directory }
  initContainers:
    - name: warpshim
      image: warpshim
      command: ["warpshim", "install", "/opt/warpshim"]
      env: [{ name: NVIDIA_VISIBLE_DEVICES, value: void }]
      volumeMounts:
        - { name: warpshim, mountPath: /opt/warpshim }
  containers:
    - name: train
      image: your-image
      command: ["/opt/warpshim/warpshim", "run", "--memory-limit", "70%", "--"]
      args: ["python3", "train.py"]
      env:
        - name: POD_NAMESPACE
          valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
        - name: POD_NAME
          valueFrom: { fieldRef: { fieldPath: metadata.name } }
        - name: WARPSHIM_JOB
          value: $(POD_NAMESPACE)/$(POD_NAME)
      resources:
        limits: { nvidia.com/gpu: 1 }
      volumeMounts:
        - { name: warpshim, mountPath: /opt/warpshim, readOnly: true }
        - { name: meeting, mountPath: /run/warpshim }
