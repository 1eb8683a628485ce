{{- if .Values.grafana.enabled -}}
apiVersion: v1
kind: ConfigMap
{{ include "warpshim.metadata" (list . "-dashboard" .Values.grafana.labels) }}
data:
  warpshim.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
