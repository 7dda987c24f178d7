# The node behind the edge of edge.yaml. It dials the edge for both directions.
name: inside
secrets:
  tokens: inside-tokens # admin, erp, link
  edge: edge-ca # ca.crt
config:
  parties:
    erp: {token: "${file:/secrets/tokens/erp}", may_send_to: [acme]}
  peers:
    edge:
      url: https://edge.dmz.example:9443
      tls: {ca: /secrets/edge/ca.crt}
      token: ${file:/secrets/tokens/link}
      may_send_as: [acme]
      may_send_to: [erp]
      quota: 10GiB
  routes:
    - {to: acme, peer: edge}
    - {to: erp, mailbox: {}}

networkPolicy:
  partners: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: erp}}}]
  egress: [{to: [{ipBlock: {cidr: 10.0.1.5/32}}], ports: [{port: 9443}]}] # the edge
