package relay

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/post"
	"github.com/relay/relay/internal/webhook"
	"github.com/relay/relay/relay/internal/settings"
)

// A WebhookLink posts each message to a URL: many groups at once, one message of a group at a time.
// A call can be repeated, always with the same webhook-id.
type WebhookLink struct {
	// URL is http or https. A user and password in it are sent as Basic credentials.
	URL Secret `yaml:"url"`
	// SigningSecrets are Standard Webhooks secrets: whsec_ and base64. Each signs every call, so
	// that one can be replaced without a gap. Without any, calls are not signed.
	SigningSecrets []Secret `yaml:"signing_secret"`
	// Headers are added to every call.
	Headers map[string]Secret `yaml:"headers"`
	TLS     *ClientTLS        `yaml:"tls"`
	// Proxy is an http, https or socks5 URL, or "none". The default is what HTTPS_PROXY, HTTP_PROXY and NO_PROXY say.
	Proxy Secret `yaml:"proxy"`
	// Concurrency caps the calls under way. The default is 32.
	Concurrency int `yaml:"concurrency"`
	// Timeout bounds a call, and starts afresh with each MiB that moves. The default is 30 seconds.
	Timeout time.Duration `yaml:"timeout"`
}

const (
	maxConcurrency = 4096
	shortKey       = 24
)

func (w *WebhookLink) plan(p *plan, at settings.Field, route *engine.Route) {
	options := webhook.Options{
		Options: receiver{w.URL, w.Headers, w.TLS, w.Proxy, w.Concurrency, w.Timeout}.plan(at),
		Keys:    planKeys(at.Key("signing_secret"), w.SigningSecrets),
	}
	p.refuseEmpty(at.Key("signing_secret"), w.SigningSecrets, "calls would not be signed")
	p.addTransport(engine.Webhook, route.Name, webhookTransport(route.Name, options), w, route.Retry)
}

func webhookTransport(name string, options webhook.Options) *transport {
	return &transport{run: func(ctx, calls context.Context, e *engine.Engine) {
		courier := webhook.New(ctx, options, e)
		defer courier.Close()
		e.RunCourier(ctx, calls, engine.Webhook, name, courier, options.Concurrency)
	}}
}

// A receiver is the settings that all links share which post their messages.
type receiver struct {
	url         Secret
	headers     map[string]Secret
	tls         *ClientTLS
	proxy       Secret
	concurrency int
	timeout     time.Duration
}

func (r receiver) plan(at settings.Field) post.Options {
	options := post.Options{
		URL:         planURL(at.Key("url"), r.url, "https", "http"),
		Headers:     planHeaders(at.Key("headers"), r.headers),
		TLS:         r.tls.plan(at.Key("tls")),
		Proxy:       planProxy(at.Key("proxy"), r.proxy),
		Concurrency: cmp.Or(atMost(at.Key("concurrency"), r.concurrency, maxConcurrency), webhook.DefaultConcurrency),
		Timeout:     cmp.Or(notNegative(at.Key("timeout"), r.timeout), webhook.DefaultTimeout),
	}
	switch target := options.URL; {
	case target == nil:
	case target.User != nil && options.Headers.Get("Authorization") != "":
		at.Key("url").Fail("has credentials, and so has the Authorization header; keep one")
	case target.Scheme == "http" && r.tls != nil:
		at.Key("tls").Fail("has no effect, because the url does not begin with https")
	case target.Scheme == "http" && !isLoopback(target.Hostname()):
		at.Key("url").Warn("is http beyond loopback, so payloads and headers travel in the clear")
	}
	return options
}

func planKeys(at settings.Field, secrets []Secret) []webhook.Key {
	var keys []webhook.Key
	for _, secret := range secrets {
		key, err := webhook.ParseKey(string(secret))
		if err != nil {
			at.Fail(`%v; make one with: echo "whsec_$(openssl rand -base64 32)"`, err)
		} else if len(key) < shortKey {
			at.Warn("is short enough to be guessed; use at least %d random bytes", shortKey)
		}
		keys = append(keys, key)
	}
	return keys
}

var headerName = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")

func planHeaders(at settings.Field, extra map[string]Secret) http.Header {
	header := http.Header{}
	for _, name := range slices.Sorted(maps.Keys(extra)) {
		switch value := string(extra[name]); {
		case !headerName.MatchString(name):
			at.Fail("has a name with a space, a colon or another character that HTTP does not allow")
		case webhook.Reserved(name):
			at.Key(name).Fail("is set by the link itself")
		case strings.ContainsFunc(value, unicode.IsControl):
			at.Key(name).Fail("has a line break or another control character")
		case strings.EqualFold(name, "Host") && !isHost(value):
			at.Key(name).Fail("must be a name or an address, with a port if you like, as in api.example:8443")
		case header.Values(name) != nil:
			at.Key(name).Fail("is given twice; letter case does not count")
		default:
			header.Set(name, value)
		}
	}
	return header
}

func planProxy(at settings.Field, proxy Secret) func(*http.Request) (*url.URL, error) {
	switch strings.ToLower(string(proxy)) {
	case "":
		return http.ProxyFromEnvironment
	case "none":
		return nil
	}
	return http.ProxyURL(planURL(at, proxy, "http", "https", "socks5"))
}

// planURL returns nil once it has reported a problem. It shows no URL, since any part may be a credential.
func planURL(at settings.Field, text Secret, schemes ...string) *url.URL {
	parsed, err := url.Parse(string(text))
	switch {
	case text == "":
		at.Fail("is missing")
	case err != nil || strings.Contains(string(text), " "):
		at.Fail("is not a URL; write spaces, and special characters in a password, as %%XX")
	case !slices.Contains(schemes, parsed.Scheme) || parsed.Hostname() == "":
		at.Fail("must begin with %s:// and a host", strings.Join(schemes, ":// or "))
	default:
		return parsed
	}
	return nil
}

// isHost matters because net/http sends an empty Host in place of one that is not valid.
func isHost(text string) bool {
	parsed, err := url.Parse("//" + text)
	return err == nil && parsed.Host == text
}
