# The edge stands in the DMZ. It takes the partner's documents, and never opens a connection inward.
node: edge
min_free: 0
retention: 0
parties:
  acme: {token: "${ACME_TOKEN}", may_send_to: [erp]}
peers:
  hub: {token: "${LINK_TOKEN}"}
routes:
  - {to: erp, peer: hub}
