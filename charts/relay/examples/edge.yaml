# An edge in a DMZ. Partners and the node inside dial it, and it dials nobody. inside.yaml is its other end.
name: edge
secrets:
  tokens: edge-tokens # admin, acme, link
  tls: edge-tls # tls.crt, tls.key
config:
  tls: &tls {cert: /secrets/tls/tls.crt, key: /secrets/tls/tls.key}
  hop: {tls: *tls}
  retention: 0
  parties:
    acme: {token: "${file:/secrets/tokens/acme}", may_send_to: [erp]}
  peers:
    inside: {token: "${file:/secrets/tokens/link}", may_send_as: [erp], may_send_to: [acme]}
  routes:
    - {to: erp, peer: inside}
    - {to: acme, mailbox: {}}

service: {type: LoadBalancer, port: 443}
# Add the annotation by which your platform keeps a load balancer off the internet.
hopService: {enabled: true, type: LoadBalancer, port: 9443}
networkPolicy:
  peers: [{ipBlock: {cidr: 10.1.0.0/16}}] # where the node inside dials from
  egress: []
