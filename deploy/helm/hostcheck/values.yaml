image:
  # Where you pushed the result of `make image`. No image is published.
  repository: localhost/hostcheck
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# hostcheck's config, with the sections and keys of docs/config.md. If it is empty, each node's /etc/hostcheck holds.
#   expect: {gpus: 8}
#   silence: [{rule: pcie-acs-redirect, reason: needed for our guests}]
config: {}

# Seconds between checks.
interval: 15
# /metrics and /healthz, on the node's own address.
port: 9817

# Also serves /report there. Any pod can then read the node's serial numbers, switches and jobs' NCCL settings.
report:
  enabled: false

# Sets the Node condition HostcheckNodeFault, and posts events. Needs Kubernetes 1.30.
reporter:
  enabled: true

# `helm uninstall` runs a Job that takes the condition off every Node.
cleanUp:
  enabled: true

state:
  # What the agent remembers across restarts: held findings, and the devices that it has seen.
  hostPath: /var/lib/hostcheck-kubernetes
  # If false, the state lasts only as long as the pod, and that folder is removed from the node.
  keep: true

# With neither of these, the agent runs on the nodes that have one of gpuNodeLabels.
nodeSelector: {}
affinity: {}
gpuNodeLabels:
  - nvidia.com/gpu.present # the GPU Operator
  - feature.node.kubernetes.io/pci-10de.present # node-feature-discovery
  - feature.node.kubernetes.io/pci-0302_10de.present
  - feature.node.kubernetes.io/amd-gpu # AMD's operator
  - cloud.google.com/gke-accelerator
  - kubernetes.azure.com/accelerator
  - k8s.amazonaws.com/accelerator
  - karpenter.k8s.aws/instance-gpu-count

# A node that was tainted for a fault must still be checked, or its repair would not be seen.
tolerations:
  - operator: Exists
priorityClassName: ""
podLabels: {}
podAnnotations: {}

# The vendors' tools run within these too.
resources:
  requests: {cpu: 20m, memory: 96Mi}
  limits: {cpu: "1", memory: 512Mi}

updateStrategy:
  type: RollingUpdate
  rollingUpdate: {maxUnavailable: 10%}

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's sidecar. It needs the recording rules of prometheusRule.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
