# The inside relay knows only Kafka and the ERP system.
node: inside
min_free: 0
kafka: {brokers: [${BROKERS}], state_topic: "${STATE_TOPIC}"}
peers:
  hub:
    kafka: {send: "${OUTWARD_TOPIC}", receive: "${INWARD_TOPIC}"}
    may_send_as: [acme]
    may_send_to: [erp]
routes:
  - {to: erp, webhook: {url: "${ERP_URL}"}}
