# A partner's orders pass an edge, a hub and Kafka to a webhook; docs/deployment.md has the commands.
#
#   acme -> edge -> hub -> Kafka -> hub -> receiver
#
# It is for trying Relay out: the default tokens are public, nothing speaks TLS, and Kafka has one broker.
name: relay

x-node: &node
  build: {context: ., target: relay}
  restart: unless-stopped
  stop_grace_period: 30s # above drain_timeout
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Each node mounts a folder: a file that is mounted alone keeps its old text once an editor has replaced it.
# No service waits for another: a node keeps its messages until the far end is there.
services:
  edge:
    <<: *node
    environment:
      ACME_TOKEN: ${ACME_TOKEN:-sample-token-of-acme}
      ADMIN_TOKEN: ${EDGE_ADMIN_TOKEN:-sample-token-of-the-edge-operator}
      LINK_TOKEN: &link-token ${LINK_TOKEN:-sample-token-of-the-link}
    volumes:
      - ./deploy/compose/edge:/etc/relay:ro
      - edge:/var/lib/relay
    ports: ["127.0.0.1:8080:8080", "127.0.0.1:8081:8081"]
    networks: [dmz]

  hub:
    <<: *node
    environment:
      ERP_TOKEN: ${ERP_TOKEN:-sample-token-of-erp}
      ADMIN_TOKEN: ${HUB_ADMIN_TOKEN:-sample-token-of-the-hub-operator}
      LINK_TOKEN: *link-token
      SIGNING_SECRET: &signing-secret ${SIGNING_SECRET:-whsec_c2FtcGxlIHNlY3JldCBvZiB0aGUgcmVjZWl2ZXI=}
    volumes:
      - ./deploy/compose/hub:/etc/relay:ro
      - hub:/var/lib/relay
    ports: ["127.0.0.1:8090:8080", "127.0.0.1:8091:8081"]
    networks: [dmz, inside]

  receiver:
    <<: *node
    build: {context: ., target: receiver}
    command: [-listen, "0.0.0.0:9000"]
    environment:
      SIGNING_SECRET: *signing-secret
    networks: [inside]

  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://0.0.0.0:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092,CONTROLLER://localhost:9093
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Kafka's defaults want three brokers, and without them no transaction can begin.
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
    volumes: ["kafka:/var/lib/kafka/data"]
    networks: [inside]

networks:
  dmz:
  inside:

volumes:
  edge:
  hub:
  kafka:
