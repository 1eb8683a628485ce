# On each GPU node: makes the directory where pods meet, and serves their metrics.
# The image `warpshim` is the Dockerfile's; put in the name that you pushed it under.
# A CUDA image asks for every GPU unless NVIDIA_VISIBLE_DEVICES says otherwise.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: warpshim
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: warpshim }
  template:
    metadata:
      labels: { app.kubernetes.io/name: warpshim }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9747"
    spec:
      nodeSelector: { nvidia.com/gpu.present: "true" }
      tolerations:
        - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
      automountServiceAccountToken: false
      volumes:
        - name: meeting
          hostPath: { path: /run/warpshim, type: DirectoryOrCreate }
      initContainers:
        - name: meeting
          image: warpshim
          command: ["warpshim", "init", "--group", "2000"]
          env: [{ name: NVIDIA_VISIBLE_DEVICES, value: void }]
          volumeMounts:
            - { name: meeting, mountPath: /run/warpshim }
          securityContext:
            runAsUser: 0
            runAsGroup: 2000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      containers:
        - name: metrics
          image: warpshim
          command: ["warpshim", "metrics", "--listen", "0.0.0.0:9747"]
          env: [{ name: NVIDIA_VISIBLE_DEVICES, value: void }]
          ports:
            - { name: metrics, containerPort: 9747 }
          readinessProbe:
            httpGet: { path: /metrics, port: metrics }
          resources:
            requests: { cpu: 10m, memory: 32Mi }
          volumeMounts:
            - { name: meeting, mountPath: /run/warpshim }
          securityContext:
            runAsUser: 1000
            runAsGroup: 2000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
