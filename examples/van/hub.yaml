# The hub dials the edge, believes it only for acme, and passes documents on through Kafka.
node: hub
min_free: 0
kafka: {brokers: [${BROKERS}], state_topic: "${STATE_TOPIC}"}
peers:
  edge: {url: "${EDGE_URL}", token: "${LINK_TOKEN}", may_send_as: [acme], may_send_to: [erp]}
  inside:
    kafka: {send: "${INWARD_TOPIC}", receive: "${OUTWARD_TOPIC}"}
routes:
  - {to: erp, peer: inside}
