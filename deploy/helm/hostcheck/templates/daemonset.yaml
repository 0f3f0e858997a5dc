apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "hostcheck.name" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "hostcheck.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "hostcheck.selector" . | nindent 6 }}
  updateStrategy: {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels: {{- merge (include "hostcheck.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ toJson .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      # The node's processes, interfaces and name.
      hostPID: true
      hostNetwork: true
      serviceAccountName: {{ include "hostcheck.name" . }}
      automountServiceAccountToken: {{ .Values.reporter.enabled }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 20
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      tolerations: {{ toJson .Values.tolerations }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toJson }}
      {{- if .Values.affinity }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      {{- else if and .Values.gpuNodeLabels (not .Values.nodeSelector) }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range .Values.gpuNodeLabels }}
              - matchExpressions:
                  - {key: {{ quote . }}, operator: Exists}
                  - {key: {{ quote . }}, operator: NotIn, values: ["false"]}
              {{- end }}
      {{- end }}
      {{- if not .Values.state.keep }}
      initContainers:
        - name: remove-state
          {{- include "hostcheck.image" . | nindent 10 }}
          command: [rm, -rf, --one-file-system, /above-state/{{ base .Values.state.hostPath }}]
          resources: {{ toJson .Values.resources }}
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          volumeMounts:
            - {name: above-state, mountPath: /above-state}
      {{- end }}
      containers:
        - name: hostcheck
          {{- include "hostcheck.image" . | nindent 10 }}
          args:
            - serve
            - --listen=[$(NODE_ADDRESS)]:{{ .Values.port }}
            - --interval={{ .Values.interval }}
            {{- if not (.Values.report).enabled }}
            - --no-report
            {{- end }}
            {{- if .Values.reporter.enabled }}
            - --kubernetes-node=$(NODE_NAME)
            {{- end }}
          env:
            - {name: HOSTCHECK_HOST_ROOT, value: /host}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          # /healthz is about the agent: a finding fails no probe.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
            failureThreshold: 100
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          # Late, so that the condition says Unknown first.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 60
            timeoutSeconds: 10
            failureThreshold: 5
          resources: {{ toJson .Values.resources }}
          # Capabilities are not enough: the device cgroup would refuse the kernel's log and the GPUs.
          securityContext: {privileged: true, runAsUser: 0, readOnlyRootFilesystem: true}
          # By default that file is in /dev, which here is the node's.
          terminationMessagePath: /termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # The GPU Operator mounts its driver later, and again at each upgrade.
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            # A pod's own /dev is a copy from its start.
            - {name: dev, mountPath: /dev}
            - {name: state, mountPath: /var/lib/hostcheck}
            - {name: config, mountPath: /etc/hostcheck, readOnly: true}
      volumes:
        - {name: host, hostPath: {path: /, type: Directory}}
        - {name: dev, hostPath: {path: /dev, type: Directory}}
        - {name: config, configMap: {name: {{ include "hostcheck.name" . }}}}
        {{- if .Values.state.keep }}
        - {name: state, hostPath: {path: {{ .Values.state.hostPath }}, type: DirectoryOrCreate}}
        {{- else }}
        - {name: state, emptyDir: {}}
        - {name: above-state, hostPath: {path: {{ dir .Values.state.hostPath }}, type: Directory}}
        {{- end }}
