{{- if .Values.reporter.enabled }}
{{- if not (include "hostcheck.hasPolicies" .) }}
{{- fail "Before Kubernetes 1.30, nothing keeps an agent to its own Node. Set reporter.enabled=false." }}
{{- end }}
{{- $name := include "hostcheck.clusterName" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "hostcheck.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes/status], verbs: [get, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "hostcheck.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "hostcheck.name" . }}, namespace: {{ .Release.Namespace }}}
{{- range $kind := list "nodes" "events" }}
---
# RBAC cannot say "its own node". The pod's token names the node, and this policy holds it to that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}-{{ $kind }}
  labels: {{- include "hostcheck.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:{{ include "hostcheck.name" $ }}'
  variables:
    - name: own
      expression: request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([])
  {{- if eq $kind "nodes" }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  validations:
    - message: an agent may change only its own Node
      expression: variables.own == [object.metadata.name]
    {{- include "hostcheck.onlyOwnCondition" $ | nindent 4 }}
  {{- else }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [events]}
  validations:
    - message: an agent's events must name it and its own Node as their source
      expression: object.source.?component.orValue('') == 'hostcheck' && variables.own == [object.source.?host.orValue('')]
    - message: an agent's events must be about its own Node or a pod
      expression: >-
        object.involvedObject.kind == 'Pod' ||
        (object.involvedObject.kind == 'Node' && variables.own == [object.involvedObject.name])
  {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}-{{ $kind }}
  labels: {{- include "hostcheck.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}-{{ $kind }}
  validationActions: [Deny]
{{- end }}
{{- end }}
