{{- define "hostcheck.name" -}}
{{- if contains "hostcheck" .Release.Name }}{{ .Release.Name }}{{ else }}{{ .Release.Name | trunc 43 }}-hostcheck{{ end }}
{{- end }}

{{/* For what belongs to no namespace. */}}
{{- define "hostcheck.clusterName" -}}
{{ .Release.Namespace }}-{{ include "hostcheck.name" . }}
{{- end }}

{{- define "hostcheck.selector" -}}
app.kubernetes.io/name: hostcheck
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: agent
{{- end }}

{{- define "hostcheck.labels" -}}
app.kubernetes.io/name: hostcheck
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "hostcheck.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* A value in TOML. Helm's toToml would write 8 as 8.0, which is no count. */}}
{{- define "hostcheck.toml" -}}
{{- $items := list }}
{{- if kindIs "map" . }}
  {{- range $key, $value := . }}
    {{- $items = append $items (printf "%s = %s" (toJson $key) (include "hostcheck.toml" $value)) }}
  {{- end }}
  {{- printf "{%s}" (join ", " $items) }}
{{- else if kindIs "slice" . }}
  {{- range . }}{{ $items = append $items (include "hostcheck.toml" .) }}{{ end }}
  {{- printf "[%s]" (join ", " $items) }}
{{- else }}
  {{- toJson . }}
{{- end }}
{{- end }}

{{- define "hostcheck.hasPolicies" -}}
{{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}true{{ end }}
{{- end }}

{{/* RBAC cannot grant one field. Of a Node, these checks let only our own condition differ. */}}
{{- define "hostcheck.onlyOwnCondition" -}}
- message: hostcheck may change only its own condition
  expression: >-
    object.status.?conditions.orValue([]).filter(each, each.type != 'HostcheckNodeFault') ==
    oldObject.status.?conditions.orValue([]).filter(each, each.type != 'HostcheckNodeFault')
{{- range $part, $free := dict "status" "conditions" "metadata" "managedFields" }}
- message: hostcheck may change nothing else in a Node's {{ $part }}
  expression: >-
    [[dyn(object.{{ $part }}), dyn(oldObject.{{ $part }})], [dyn(oldObject.{{ $part }}), dyn(object.{{ $part }})]].all(pair,
    pair[0].all(key, key == '{{ $free }}' || (key in pair[1] && pair[0][key] == pair[1][key])))
{{- end }}
{{- end }}
