# The image that ../Dockerfile builds, under the name that you pushed it as. Any small base with glibc will do.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The text of each node's policy.conf. A change restarts nothing.
policy: ""

# NVIDIA's GPU Operator sets this label. Set it to null to go on every node.
nodeSelector:
  nvidia.com/gpu.present: "true"
tolerations:
  - { key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }
priorityClassName: system-node-critical

# Directories of the node.
installDirectory: /var/lib/warpshim
devicePluginDirectory: /var/lib/kubelet/device-plugins

# Where each pod serves the metrics, on port 9747. A cluster without IPv4 needs "::".
metricsAddress: 0.0.0.0

prometheus:
  # A PodMonitor and the alert rules, where the Prometheus Operator is installed.
  enabled: true
  # What its selectors ask of them, such as `release: kube-prometheus-stack`.
  labels: {}

grafana:
  # The dashboard, in a ConfigMap that Grafana's sidecar finds by these labels.
  enabled: true
  labels:
    grafana_dashboard: "1"
