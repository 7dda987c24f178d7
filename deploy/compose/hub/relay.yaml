# The hub of docker-compose.yml. It writes orders to a topic, and calls the receiver with each record of that topic.
node: hub
listen: 0.0.0.0:8080
admin: {listen: "0.0.0.0:8081", token: "${ADMIN_TOKEN}"}
kafka: {brokers: ["kafka:9092"]}
parties:
  erp: {token: "${ERP_TOKEN}", may_send_to: [acme]}
peers:
  edge: {url: "http://edge:8082", token: "${LINK_TOKEN}", may_send_as: [acme], may_send_to: [orders], quota: 1GiB}
routes:
  - {to: orders, kafka: {topic: orders}}
  - {to: erp, webhook: {url: "http://receiver:9000/", signing_secret: "${SIGNING_SECRET}"}}
  - {to: acme, peer: edge}
sources:
  # It is down until the first order has created the topic.
  - {kafka: {topic: orders}, from: order-topic, to: erp}
