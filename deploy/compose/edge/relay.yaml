# The edge of docker-compose.yml. It has no url for the hub, so it never dials inward.
node: edge
listen: 0.0.0.0:8080
admin: {listen: "0.0.0.0:8081", token: "${ADMIN_TOKEN}"}
hop: {listen: "0.0.0.0:8082"}
retention: 0
parties:
  acme: {token: "${ACME_TOKEN}", may_send_to: [orders]}
peers:
  hub: {token: "${LINK_TOKEN}", may_send_as: [erp], may_send_to: [acme]}
routes:
  - {to: orders, peer: hub}
  - {to: acme, mailbox: {}}
