# A bridge between HTTP and Kafka: shop's orders go to a topic, and a topic of invoices to shop's mailbox.
name: bridge
secrets:
  tokens: bridge-tokens # admin, shop
  kafka: bridge-kafka # ca.crt, password
config:
  kafka:
    brokers: ["kafka.example:9093"]
    tls: {ca: /secrets/kafka/ca.crt}
    sasl: {mechanism: SCRAM-SHA-512, username: bridge, password: "${file:/secrets/kafka/password}"}
    state_topic: bridge-state
  parties:
    shop: {token: "${file:/secrets/tokens/shop}", may_send_to: [orders]}
  routes:
    - {to: orders, kafka: {topic: orders}}
    - {to: shop, mailbox: {}}
  sources:
    - {kafka: {topic: invoices}, from: erp, to: shop}

networkPolicy:
  partners: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: shop}}}]
  operators: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}}]
  egress: [{ports: [{port: 9093}]}]
serviceMonitor: {enabled: true}
