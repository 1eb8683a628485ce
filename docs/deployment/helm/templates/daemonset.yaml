{{- $installed := .Values.installDirectory | clean -}}
{{- /* For the files of other users' jobs. */ -}}
{{- $overFiles := list "CHOWN" "DAC_OVERRIDE" "FOWNER" -}}
apiVersion: apps/v1
kind: DaemonSet
{{ include "warpshim.metadata" (list . "" dict) }}
spec:
  selector:
    matchLabels: {{- include "warpshim.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "warpshim.selector" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: device-plugin
        prometheus.io/scrape: "true"
        prometheus.io/port: "9747"
    spec:
      nodeSelector: {{- include "warpshim.strings" .Values.nodeSelector | trim | default "{}" | nindent 8 }}
      tolerations: {{ .Values.tolerations | default list | toJson }}
      imagePullSecrets: {{ .Values.imagePullSecrets | default list | toJson }}
      priorityClassName: {{ .Values.priorityClassName | default "" | quote }}
      automountServiceAccountToken: false
      # As PID 1, a command would ignore the signal to stop.
      shareProcessNamespace: true
      securityContext:
        seccompProfile: { type: RuntimeDefault }
      volumes:
        - name: installed
          hostPath: { path: {{ $installed | quote }}, type: DirectoryOrCreate }
        - name: meeting
          hostPath: { path: /run/warpshim, type: DirectoryOrCreate }
        - name: device-plugins
          hostPath: { path: {{ .Values.devicePluginDirectory | quote }}, type: Directory }
        # Only links, whose targets name the pods. The logs are not mounted.
        - name: log-links
          hostPath: { path: /var/log/containers, type: DirectoryOrCreate }
        - name: policy
          configMap: { name: {{ print .Release.Name "-policy" | quote }} }
      initContainers:
        - name: install
          command: ["warpshim", "install", {{ $installed | quote }}]
          {{- include "warpshim.container" (list . 0 list) | nindent 10 }}
          volumeMounts:
            - { name: installed, mountPath: {{ $installed | quote }} }
        # It takes over the files of pods that were there first.
        - name: init
          command: ["warpshim", "init", "--everyone"]
          {{- include "warpshim.container" (list . 0 $overFiles) | nindent 10 }}
          volumeMounts:
            - { name: meeting, mountPath: /run/warpshim }
      containers:
        # It gives the kubelet its own paths, so they are the same as on the node.
        - name: device-plugin
          command: [{{ print $installed "/warpshim" | quote }}, "device-plugin", "--policy", "/etc/warpshim/policy.conf"]
          {{- include "warpshim.container" (list . 0 $overFiles) | nindent 10 }}
          volumeMounts:
            - { name: installed, mountPath: {{ $installed | quote }} }
            - { name: meeting, mountPath: /run/warpshim }
            - { name: device-plugins, mountPath: /var/lib/kubelet/device-plugins }
            - { name: policy, mountPath: /etc/warpshim, readOnly: true }
        - name: metrics
          command: ["warpshim", "metrics", "--listen", {{ .Values.metricsAddress | quote }}]
          {{- include "warpshim.container" (list . 65534 list) | nindent 10 }}
          ports:
            - { name: metrics, containerPort: 9747 }
          readinessProbe:
            httpGet: { path: /metrics, port: metrics }
            periodSeconds: 5
          volumeMounts:
            - { name: meeting, mountPath: /run/warpshim }
            - { name: log-links, mountPath: /var/log/containers, readOnly: true }
