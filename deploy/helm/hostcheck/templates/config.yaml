apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "hostcheck.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "hostcheck.labels" . | nindent 4 }}
{{- with .Values.config }}
data:
  config.toml: |
    {{- range $section, $value := . }}
    {{ $section }} = {{ include "hostcheck.toml" $value }}
    {{- end }}
{{- end }}
