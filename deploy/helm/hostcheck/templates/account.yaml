apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "hostcheck.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "hostcheck.labels" . | nindent 4 }}
