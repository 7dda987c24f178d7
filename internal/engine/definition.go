package engine

import (
	"maps"
	"regexp"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/link"
	"github.com/relay/relay/internal/store"
)

// A Definition is what a party says of its subscription.
type Definition struct {
	Recipient string `json:"recipient"`
	// Filter is CEL. An empty one takes every message.
	Filter   string        `json:"filter"`
	Consumer link.Consumer `json:"consumer"`
	Policy   Policy        `json:"policy"`
	// Continuity governs the change that brings it. Nil keeps the subscription's.
	Continuity Continuity `json:"continuity"`
}

// A Policy says how long copies are tried.
type Policy = store.Policy

// A Duration is a policy's.
type Duration = store.Duration

// hiddenSecret is shown for a secret. Given back, it keeps the secret as it is.
const hiddenSecret = "[secret]"

const (
	// minRetryInterval keeps a party's policy from making the node spin.
	minRetryInterval = 10 * time.Millisecond
	maxPolicyTime    = 10 * 365 * 24 * time.Hour
)

var subscriptionName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)

func errInvalid(format string, args ...any) error {
	return hop.Errorf(hop.InvalidRequest, format, args...)
}

func checkName(what, name string) error {
	if (&hop.Envelope{From: "-", To: name}).Validate() != nil || strings.ContainsAny(name, "*/") {
		return errInvalid("%s must be one name of 1 to 255 bytes, without * or /", what)
	}
	return nil
}

func (d *Definition) validate() error {
	if err := checkName("recipient", d.Recipient); err != nil {
		return err
	}
	switch c := d.Consumer; {
	case c.Mailbox != "" && c.Webhook == nil && c.Kafka == nil:
		if err := checkName("the consumer's mailbox", c.Mailbox); err != nil {
			return err
		}
	case c.Mailbox != "" || (c.Webhook == nil) == (c.Kafka == nil):
		return errInvalid(`consumer must be one of {"mailbox":"NAME"}, {"webhook":{"url":"…"}} and {"kafka":{"topic":"…"}}`)
	}
	retry := retryOf(d.Policy.Retry, Webhook)
	switch expiry := time.Duration(d.Policy.Expiry); {
	case retry.Attempts < 0 || retry.For < 0 || expiry < 0:
		return errInvalid("a policy's attempts, for and expiry cannot be negative")
	case max(retry.For, retry.MaxInterval, expiry) > maxPolicyTime:
		return errInvalid("no time in a policy may be longer than ten years")
	case retry.Interval < minRetryInterval || retry.MaxInterval < retry.Interval:
		return errInvalid("a policy's interval must be at least %s, and its max_interval at least that", minRetryInterval)
	case retry.Backoff < 1:
		return errInvalid("a policy's backoff must be 1 or more")
	}
	return nil
}

// eachSecret returns a consumer with its secrets replaced. The signing secret has no header's name.
func eachSecret(c link.Consumer, replace func(header, secret string) string) link.Consumer {
	if c.Webhook == nil {
		return c
	}
	webhook := link.WebhookConsumer{URL: c.Webhook.URL}
	if c.Webhook.SigningSecret != "" {
		webhook.SigningSecret = replace("", c.Webhook.SigningSecret)
	}
	if len(c.Webhook.Headers) > 0 {
		webhook.Headers = maps.Clone(c.Webhook.Headers)
		for name, value := range c.Webhook.Headers {
			webhook.Headers[name] = replace(name, value)
		}
	}
	return link.Consumer{Webhook: &webhook}
}

func withoutSecrets(c link.Consumer) link.Consumer {
	return eachSecret(c, func(_, _ string) string { return hiddenSecret })
}

// withSecretsOf undoes withoutSecrets.
func withSecretsOf(earlier *link.WebhookConsumer, c link.Consumer) (_ link.Consumer, err error) {
	c = eachSecret(c, func(header, secret string) string {
		if secret != hiddenSecret {
			return secret
		}
		if secret = ""; earlier != nil && header == "" {
			secret = earlier.SigningSecret
		} else if earlier != nil {
			secret = earlier.Headers[header]
		}
		if secret == "" {
			err = errInvalid("%s stands for a secret that the subscription has, and it has no such secret", hiddenSecret)
		}
		return secret
	})
	return c, err
}
