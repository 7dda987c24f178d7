# docs/deployment.md explains the chart, and examples/ has values for a hub, a bridge and an edge.

# Build the image from the Dockerfile, and push it where the cluster can pull it.
image:
  repository: relay
  tag: latest
  pullPolicy: IfNotPresent
  pullSecrets: []

# Names the objects, and the node: its journal remembers the name, so it cannot change later.
# The default is the release's name.
name: ""

# More than one need config.cluster. Its members are then the pods, NAME-0 and so on. Those of the
# first start can never be removed, so do not go below that number.
replicas: 1

# The node's configuration file, as in docs/configuration.md. The chart sets node, data, cluster.members and the
# listeners' addresses. Without parties or peers the node is open, and only kubectl port-forward reaches it.
# This goes into a ConfigMap, so refer to secrets as ${file:/secrets/FOLDER/KEY}.
# Quote every name or id that is made of digits. Helm reads 004000001 as the number 1048577, which the chart refuses.
config:
  admin:
    token: ${file:/secrets/tokens/admin}

# Confirms names such as "4711" that config has only as keys, for example of parties. Helm does not tell the chart
# whether a key was quoted, so the chart cannot know 4711 from 011147.
numericNames: []

# Secrets that exist already, by the folder under /secrets in which their keys appear as files.
# The one for tokens needs the key admin.
secrets:
  tokens: relay-tokens

# Whether a change of config restarts the pods. If not, reload each node once its file has changed.
restartOnChange: true

# The Service for partners.
service:
  type: ClusterIP
  port: 8080
  annotations: {}

# A listener and a Service of their own for the peers that dial this node. Otherwise they share the partners'.
hopService:
  enabled: false
  type: ClusterIP
  port: 8082
  annotations: {}

# Each node's volume, which holds its journal. It outlives the release. Take a block device that honours fsync.
persistence:
  size: 20Gi
  storageClass: "" # the cluster's default

# A node needs about 300 MiB, a member twice that, and AS4 the size of its largest part on top.
resources:
  requests: {cpu: 250m, memory: 384Mi}
  limits: {memory: 1Gi}

# Keep it above config.drain_timeout.
terminationGracePeriodSeconds: 40

podDisruptionBudget:
  enabled: true
  # With 0, a machine cannot be drained until somebody deletes the pod.
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # Who may reach each listener, as the "from" of a NetworkPolicy. An empty list means nobody.
  partners:
    - namespaceSelector: {}
    - ipBlock: {cidr: 0.0.0.0/0}
    - ipBlock: {cidr: "::/0"}
  # The listener of hopService.
  peers: []
  # The admin listener, for Prometheus. Probes and kubectl port-forward need no entry.
  operators: []
  # Where the node may connect, as the "egress" of a NetworkPolicy; {} is anywhere. DNS is added to
  # any list but an empty one, which means nowhere.
  egress:
    - {}

# These two need the Prometheus operator. The rules cover all nodes, so enable them in one release.
# serviceMonitor also brings a rule for this release's own pods, which takes prometheusRule.labels.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
  tlsConfig: {} # with config.admin.tls
prometheusRule:
  enabled: false
  labels: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# A pod keeps its variables for life, so config may not refer to one that comes from a Secret or a ConfigMap.
env: []
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
# By default, members prefer machines of their own.
affinity: {}
