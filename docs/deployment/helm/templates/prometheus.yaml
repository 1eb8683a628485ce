{{- if and .Values.prometheus.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "warpshim.metadata" (list . "" .Values.prometheus.labels) }}
spec:
  selector:
    matchLabels: {{- include "warpshim.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        # These three name a job's container, never the one that serves the metrics.
        - { action: labeldrop, regex: namespace|pod|container }
        - { action: replace, targetLabel: job, replacement: warpshim }
        # A node's series then go on when its pod is replaced.
        - { action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name] }
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "warpshim.metadata" (list . "" .Values.prometheus.labels) }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
