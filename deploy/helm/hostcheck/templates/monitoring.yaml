{{- /* The files below are links into deploy/, so the alerts and the dashboard have one source. */}}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "hostcheck.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (dict) .Values.podMonitor.labels (include "hostcheck.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "hostcheck.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ .Values.podMonitor.interval }}
      # The alerts go by this job's name, and by the node as the instance. A new pod must not begin new series.
      relabelings:
        - {action: replace, targetLabel: job, replacement: hostcheck}
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
        - {action: labeldrop, regex: pod|container}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "hostcheck.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (dict) .Values.prometheusRule.labels (include "hostcheck.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  {{- $recording := .Files.Get "files/recording.yml" | fromYaml }}
  {{- $alerts := .Files.Get "files/alerts.yml" | fromYaml }}
  groups: {{- concat $recording.groups $alerts.groups | toYaml | nindent 4 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "hostcheck.name" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {{- merge (dict) .Values.dashboard.labels (include "hostcheck.labels" . | fromYaml) | toYaml | nindent 4 }}
data:
  hostcheck.json: {{ .Files.Get "files/dashboard.json" | required "files/dashboard.json is missing" | toJson }}
{{- end }}
