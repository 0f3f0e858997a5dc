{{- define "hostcheck.cleanUpMetadata" -}}
labels: {{- include "hostcheck.labels" .top | nindent 2 }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote .weight }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}

{{- if and .Values.cleanUp.enabled (include "hostcheck.hasPolicies" .) }}
{{- $name := printf "%s-clean-up" (include "hostcheck.name" .) }}
{{- $clusterName := printf "%s-clean-up" (include "hostcheck.clusterName" .) }}
{{- $first := include "hostcheck.cleanUpMetadata" (dict "top" . "weight" 0) | nindent 2 }}
# These exist only during `helm uninstall`, once the agents have lost their rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  {{- $first }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  {{- $first }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  {{- $first }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $clusterName }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $clusterName }}
  {{- $first }}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: clean-up
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  validations: {{- include "hostcheck.onlyOwnCondition" . | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $clusterName }}
  {{- $first }}
spec:
  policyName: {{ $clusterName }}
  validationActions: [Deny]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  {{- include "hostcheck.cleanUpMetadata" (dict "top" . "weight" 1) | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      # A GPU node has the image already, and is of its architecture.
      tolerations: {{ toJson .Values.tolerations }}
      nodeSelector: {kubernetes.io/os: linux}
      {{- with .Values.gpuNodeLabels }}
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- range . }}
            - {weight: 1, preference: {matchExpressions: [{key: {{ quote . }}, operator: Exists}]}}
            {{- end }}
      {{- end }}
      containers:
        - name: clean-up
          {{- include "hostcheck.image" . | nindent 10 }}
          args: [kubernetes, clean]
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
{{- end }}
