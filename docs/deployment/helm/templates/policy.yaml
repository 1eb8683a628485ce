apiVersion: v1
kind: ConfigMap
{{ include "warpshim.metadata" (list . "-policy" dict) }}
data:
  policy.conf: {{ .Values.policy | default "" | toJson }}
