package main

import (
	"fmt"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/relay/relay/internal/pattern"
	"github.com/relay/relay/relay"
)

// welcome returns what serve prints: where the node is, and commands that work on it. It suggests
// sending only where no partner would get the message.
func welcome(config relay.Config, addrs relay.Addrs) string {
	partner, admin := baseURL(addrs.Partner.String(), config.TLS), baseURL(addrs.Admin.String(), config.Admin.TLS)
	var text strings.Builder
	fmt.Fprintf(&text, "Relay is listening on %s, and for operators on %s.\n", partner, admin)
	fmt.Fprintf(&text, "The console is at %s/\n", admin)
	suggest := func(purpose, format string, args ...any) {
		fmt.Fprintf(&text, "\n%s:\n  %s\n", purpose, fmt.Sprintf(format, args...))
	}

	if to, route, ok := playground(config); ok {
		path := url.PathEscape(to)
		suggest("Send a message (again, and it is recognised as a duplicate)",
			"curl -sS -H 'Idempotency-Key: hello-1' --data-binary 'Hello, Relay' %s", shellWord(partner+"/v1/to/"+path))
		if route.Kafka != nil {
			suggest("Read it from Kafka", "kcat -b %s -C -t %s -e -X isolation.level=read_committed",
				shellWord(strings.Join(config.Kafka.Brokers, ",")), shellWord(to))
		} else {
			pull, ack := shellWord(partner+"/v1/mailboxes/"+path+"/pull"), shellWord(partner+"/v1/mailboxes/"+path+"/ack")
			suggest("Pull it from its mailbox", `pulled=$(curl -sS -X POST %s); printf '%%s\n' "$pulled"`, pull)
			suggest("Acknowledge the lease that it came with", `curl -sS -d "${pulled%%%%,*}}" %s`, ack)
		}
		suggest("See what became of it", "curl -sS %s", shellWord(partner+"/v1/messages/hello-1"))
	} else if name := firstWithToken(config); name != "" && config.TLS == nil {
		suggest("List a party's messages, with its token in $TOKEN", `curl -sS -u %s:"$TOKEN" %s`, shellWord(name), shellWord(partner+"/v1/messages"))
	}
	if config.Admin.TLS == nil {
		suggest("Ask whether it is ready", "curl -sS %s", shellWord(admin+"/readyz"))
	}
	return text.String()
}

// playground finds a recipient on an open node whose messages go to a mailbox or topic of its own.
func playground(config relay.Config) (to string, route relay.Route, ok bool) {
	const name = "demo"
	terms := config.Defaults
	if !isOpen(config) || config.TLS != nil || terms.Wait != "" || terms.Extract != nil && terms.Extract.Group != "" {
		return "", route, false
	}
	for _, route := range config.Routes {
		if pattern.Pattern(route.To).Match(name) {
			return name, route, route.Mailbox != nil || route.Kafka != nil && route.Kafka.Topic == ""
		}
	}
	return name, route, len(config.Routes) == 0
}

func firstWithToken(config relay.Config) string {
	for _, name := range slices.Sorted(maps.Keys(config.Parties)) {
		if len(config.Parties[name].Tokens) > 0 && !strings.Contains(name, ":") {
			return name
		}
	}
	return ""
}

func baseURL(address string, tls *relay.ServerTLS) string {
	base := url.URL{Scheme: "http", Host: address}
	if tls != nil {
		base.Scheme = "https"
	}
	if base.Hostname() == "" || net.ParseIP(base.Hostname()).IsUnspecified() {
		base.Host = net.JoinHostPort("localhost", base.Port())
	}
	return base.String()
}

var plainWord = regexp.MustCompile(`^[\w:/.,%@-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
