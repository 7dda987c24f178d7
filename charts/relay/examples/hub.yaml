# A hub between trading partners: a cluster of three members behind one load balancer.
name: hub
replicas: 3
secrets:
  tokens: hub-tokens # admin, cluster, acme, globex
  tls: hub-tls # tls.crt, tls.key, ca.crt
  kafka: hub-kafka # ca.crt, password
config:
  tls: {cert: /secrets/tls/tls.crt, key: /secrets/tls/tls.key}
  cluster:
    token: ${file:/secrets/tokens/cluster}
    # Members show one another the partners' certificate, so they expect its name. Leave out ca for a public authority.
    tls: {server_name: hub.example, ca: /secrets/tls/ca.crt}
  kafka:
    brokers: ["kafka.example:9093"]
    tls: {ca: /secrets/kafka/ca.crt}
    sasl: {mechanism: SCRAM-SHA-512, username: hub, password: "${file:/secrets/kafka/password}"}
    state_topic: hub.state
  parties:
    acme: {token: "${file:/secrets/tokens/acme}", may_send_to: [globex]}
    globex: {token: "${file:/secrets/tokens/globex}", may_send_to: [acme]}
  routes:
    - {to: "*", mailbox: {}}

service: {type: LoadBalancer, port: 443}
persistence: {size: 100Gi}
resources:
  requests: {cpu: "1", memory: 768Mi}
  limits: {memory: 1536Mi}
networkPolicy:
  operators: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{ports: [{port: 9093}]}] # add 443 for webhooks
serviceMonitor: {enabled: true}
prometheusRule: {enabled: true}
