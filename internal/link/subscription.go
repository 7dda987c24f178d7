package link

import (
	"errors"
	"time"

	"github.com/relay/relay/hop"
)

// A Consumer is where a subscription's copies go. One field is set.
type Consumer struct {
	Mailbox string           `json:"mailbox,omitempty" cbor:"1,keyasint,omitempty"`
	Webhook *WebhookConsumer `json:"webhook,omitempty" cbor:"2,keyasint,omitempty"`
	Kafka   *KafkaConsumer   `json:"kafka,omitempty" cbor:"3,keyasint,omitempty"`
}

// A WebhookConsumer is a URL that copies are posted to. All but the URL is secret.
type WebhookConsumer struct {
	URL           string            `json:"url" cbor:"1,keyasint"`
	SigningSecret string            `json:"signing_secret,omitempty" cbor:"2,keyasint,omitempty"`
	Headers       map[string]string `json:"headers,omitempty" cbor:"3,keyasint,omitempty"`
}

// A KafkaConsumer is a topic that copies are written to.
type KafkaConsumer struct {
	Topic string `json:"topic" cbor:"1,keyasint"`
}

// A Filter says whether a message is to be copied. It does bounded work, and is safe for concurrent use.
type Filter func(*Candidate) (bool, error)

// ErrGaveUp says nothing of the message: the filter has to run again, with more time.
var ErrGaveUp = errors.New("the filter was stopped before its end")

// A Candidate is a message that filters look at, one after the other.
type Candidate struct {
	*hop.Envelope
	Payload Payload
	// Body belongs to the filters, so that only the first has to decode the payload.
	Body func() (any, error)
	// Cost is what the filters have spent on it so far, in units of about one comparison.
	Cost int
	// Decoding is how long it took to make Body, which is no one filter's doing.
	Decoding time.Duration
	// Patience, unless it is zero, is how long a filter's loops and regular expressions may take. Beyond that it returns ErrGaveUp.
	Patience time.Duration
}
