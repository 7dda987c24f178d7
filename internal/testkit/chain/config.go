package chain

const (
	partyToken = "the-token-of-a-party-on-loopback"
	peerToken  = "the-token-of-a-peer-on-loopback"

	plainTopic      = "invoices"
	plainPartitions = 12
)

// Every limit, time-out and retry is the default.
const (
	edgeConfig = `
parties:
  acme: {token: ` + partyToken + `, may_send_to: [erp, archive]}
peers:
  hub: {token: ` + peerToken + `, may_send_as: [erp], may_send_to: [acme]}
routes:
  - {to: acme, mailbox: {}}
  - {to: "*", peer: hub}
`
	hubConfig = `
kafka: {brokers: %s}
peers:
  edge: {url: %q, token: ` + peerToken + `, may_send_as: [acme], may_send_to: [erp, archive]}
  inside: {kafka: {send: hub.to.inside, receive: inside.to.hub}}
routes:
  - {to: acme, peer: edge}
  - {to: "*", peer: inside}
sources:
  - {kafka: {topic: ` + plainTopic + `}, from: erp, to: acme}
`
	insideConfig = `
kafka: {brokers: %s}
peers:
  hub: {kafka: {send: inside.to.hub, receive: hub.to.inside}, may_send_as: [acme], may_send_to: [erp, archive]}
  plant: {url: %q, token: ` + peerToken + `, may_send_as: [erp], may_send_to: [acme]}
routes:
  - {to: acme, kafka: {topic: ` + plainTopic + `}}
  - {to: "*", peer: plant}
`
	plantConfig = `
parties:
  erp: {token: ` + partyToken + `, may_send_to: [acme], may_read: [archive]}
peers:
  inside: {token: ` + peerToken + `, may_send_as: [acme], may_send_to: [erp, archive]}
routes:
  - {to: acme, peer: inside}
  - {to: "*", mailbox: {}}
`
)
