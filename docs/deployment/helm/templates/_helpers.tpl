{{- define "warpshim.selector" -}}
app.kubernetes.io/name: warpshim
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Labels as strings, since `--set` makes a boolean of `true` and a number of `1`. */}}
{{- define "warpshim.strings" -}}
{{- range $name, $value := . }}
{{ $name | quote }}: {{ $value | toString | quote }}
{{- end }}
{{- end }}

{{/* Takes the chart's context, a suffix for the name, and more labels. */}}
{{- define "warpshim.metadata" -}}
{{- $chart := index . 0 -}}
metadata:
  name: {{ print $chart.Release.Name (index . 1) | quote }}
  namespace: {{ $chart.Release.Namespace | quote }}
  labels:
    {{- include "warpshim.selector" $chart | nindent 4 }}
    app.kubernetes.io/version: {{ $chart.Chart.AppVersion | quote }}
    {{- with index . 2 }}{{ include "warpshim.strings" . | trim | nindent 4 }}{{ end }}
{{- end }}

{{/* What each container has. Takes the chart's context, a user, and the capabilities to keep. */}}
{{- define "warpshim.container" -}}
{{- $values := (index . 0).Values -}}
image: {{ required "say which image has warpshim, as in --set image=registry.example.com/warpshim:0.3.0" $values.image | trim | quote }}
imagePullPolicy: {{ $values.imagePullPolicy }}
env:
  # A CUDA image would otherwise be given every GPU.
  - { name: NVIDIA_VISIBLE_DEVICES, value: void }
  - { name: WARPSHIM_DIR, value: /run/warpshim }
  - name: NODE_NAME
    valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
resources:
  requests: { cpu: 10m, memory: 32Mi }
securityContext:
  runAsUser: {{ index . 1 }}
  runAsGroup: {{ index . 1 }}
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL], add: {{ index . 2 | toJson }} }
{{- end }}
