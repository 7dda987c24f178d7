package main

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/remote"
	"github.com/relay/relay/internal/textfile"
	"github.com/relay/relay/relay"
)

// A listener is one of a node's two doors, with the flag and the variables that lead to it.
type listener struct{ name, flag, urlVariable, tokenVariable, defaultURL string }

var (
	partnerListener = listener{"partner", "url", "RELAY_URL", "RELAY_TOKEN", "http://127.0.0.1:8080"}
	adminListener   = listener{"admin", "admin", "RELAY_ADMIN_URL", "RELAY_ADMIN_TOKEN", "http://127.0.0.1:8081"}
)

// A connection is the flags by which a command reaches a node.
type connection struct {
	listener
	url, token, tokenFile, from string
	ca, cert, key, serverName   string
	// config is the node's configuration file, for the admin listener.
	config string
	// own is the certificate that config gives that listener.
	own               *x509.Certificate
	timeout, patience time.Duration
}

// register gives the flags to a command and to those below it.
func (c *connection) register(command *cobra.Command, l listener) {
	c.listener = l
	flags := command.PersistentFlags()
	flags.StringVar(&c.url, l.flag, "", fmt.Sprintf("the %s listener's `URL` (default $%s, or %s)", l.name, l.urlVariable, l.defaultURL))
	flags.StringVar(&c.tokenFile, "token-file", "", fmt.Sprintf("read the token from `FILE` (default $%s_FILE)", l.tokenVariable))
	flags.StringVar(&c.token, "token", "", fmt.Sprintf("the `TOKEN`, which other users of this machine can then see (default $%s)", l.tokenVariable))
	flags.StringVar(&c.ca, "ca", "", "trust the authorities in `FILE` in place of the system's (default $RELAY_CA)")
	flags.StringVar(&c.cert, "cert", "", "show the client certificate in this PEM `FILE`")
	flags.StringVar(&c.key, "key", "", "the PEM `FILE` with that certificate's key (default the same file)")
	flags.StringVar(&c.serverName, "server-name", "", "expect `NAME` in the node's certificate (default the URL's host)")
	flags.DurationVar(&c.timeout, "timeout", time.Minute, "give up a request in which nothing has moved for this `DURATION`")
	command.MarkFlagsMutuallyExclusive("token", "token-file")
	if l == adminListener {
		flags.StringVarP(&c.config, "config", "c", "", "take the address, token and certificate from the node's configuration `FILE`")
	} else {
		flags.StringVar(&c.from, "from", "", "the caller's `NAME`, on an open node")
	}
}

// registerPatience is for a command that calls retry.
func (c *connection) registerPatience(command *cobra.Command) {
	command.Flags().DurationVar(&c.patience, "retry-for", time.Minute, "try again for this `DURATION` while the node is away or busy")
}

func (c *connection) retry(command *cobra.Command, attempt func() error) error {
	return remote.Retry(command.Context(), c.patience, func(err error) {
		say(command.ErrOrStderr(), "%v; trying again for %s", err, c.patience)
	}, attempt)
}

// run returns a command's RunE, which gives work a client.
func (c *connection) run(work func(command *cobra.Command, client *remote.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		options, err := c.options()
		if err != nil {
			return err
		}
		client := remote.New(options)
		defer client.Close()
		defer interruptible(command)()
		return c.advise(work(command, client, args))
	}
}

func (c *connection) options() (o remote.Options, err error) {
	if o.Silence = c.timeout; c.timeout <= 0 {
		return o, usagef("--timeout must be above 0")
	}
	if c.from != "" {
		if err := (&hop.Envelope{From: c.from, To: c.from}).Validate(); err != nil {
			return o, usageError{err}
		}
		o.Header = http.Header{envelope.From: {c.from}}
	}
	if c.config != "" {
		if err := c.adoptConfig(); err != nil {
			return o, err
		}
	}
	if o.URL, err = c.parseURL(); err != nil {
		return o, err
	}
	if o.URL.Scheme == "http" && c.ca+c.cert+c.key+c.serverName != "" {
		return o, usagef("--ca, --cert, --key and --server-name need a URL that begins with https://")
	}
	if o.Token, err = c.readToken(); err != nil || o.URL.Scheme == "http" {
		return o, err
	}
	o.TLS, err = c.readTLS()
	return o, err
}

// adoptConfig fills in what no flag has said. The file counts for more than the environment.
func (c *connection) adoptConfig() error {
	config, err := relay.LoadConfig(c.config)
	if err != nil {
		return err
	}
	admin := config.Admin
	if c.url == "" {
		c.url = baseURL(cmp.Or(admin.Listen, strings.TrimPrefix(c.defaultURL, "http://")), admin.TLS)
	}
	if c.token+c.tokenFile == "" && len(admin.Tokens) > 0 {
		c.token = string(admin.Tokens[0])
	}
	if admin.TLS == nil || c.ca != "" {
		return nil
	}
	chain, err := textfile.Certificates(admin.TLS.Cert)
	if err != nil {
		return fmt.Errorf("%s %w", admin.TLS.Cert, err)
	}
	c.own = chain[0]
	return nil
}

func (c *connection) parseURL() (*url.URL, error) {
	target, err := url.Parse(strings.TrimSpace(cmp.Or(c.url, os.Getenv(c.urlVariable), c.defaultURL)))
	// The value is not shown, since it may hold a password.
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Host == "" || target.User != nil || target.RawQuery+target.Fragment != "" {
		return nil, usagef("--%s or $%s must be a URL such as %s, without credentials or a query", c.flag, c.urlVariable, c.defaultURL)
	}
	return target, nil
}

func (c *connection) readToken() (string, error) {
	token, path := c.token, c.tokenFile
	if token+path == "" {
		if token, path = os.Getenv(c.tokenVariable), os.Getenv(c.tokenVariable+"_FILE"); token != "" && path != "" {
			return "", usagef("both $%s and $%[1]s_FILE are set; unset one", c.tokenVariable)
		}
	}
	if path != "" {
		text, err := readNamed("the token file", path)
		if token = string(text); err != nil {
			return "", err
		}
	}
	token = strings.TrimSpace(token)
	if token == "" && path != "" || strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("%s must be one word of printable ASCII", cmp.Or(path, "the token"))
	}
	return token, nil
}

func (c *connection) readTLS() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: c.serverName}
	if c.own != nil {
		// Only this very certificate is trusted, so any of its names will do.
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AddCert(c.own)
		if len(c.own.DNSNames) > 0 {
			config.ServerName = cmp.Or(c.serverName, strings.Replace(c.own.DNSNames[0], "*", "any", 1))
		}
	} else if path := cmp.Or(c.ca, os.Getenv("RELAY_CA")); path != "" {
		authorities, err := textfile.Certificates(path)
		if err != nil {
			return nil, fmt.Errorf("--ca %s %w", path, err)
		}
		config.RootCAs = x509.NewCertPool()
		for _, authority := range authorities {
			config.RootCAs.AddCert(authority)
		}
	}
	if c.cert == "" {
		if c.key != "" {
			return nil, usagef("--key needs --cert")
		}
		return config, nil
	}
	chain, chainErr := readNamed("--cert", c.cert)
	key, keyErr := readNamed("--key", cmp.Or(c.key, c.cert))
	if err := cmp.Or(chainErr, keyErr); err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return nil, fmt.Errorf("--cert and --key are not a certificate and its key, in PEM without a password: %w", err)
	}
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	return config, nil
}

func readNamed(what, path string) ([]byte, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("%s %s cannot be read: %w", what, path, err)
	}
	return text, nil
}

// advise adds the flag that mends a failure to connect.
func (c *connection) advise(err error) error {
	switch {
	case hop.CodeOf(err) == hop.Unauthenticated:
		return fmt.Errorf("%w\nGive the %s listener's token with --token-file, or in $%s.", err, c.name, c.tokenVariable)
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return fmt.Errorf("%w\nName the authority that signed the node's certificate with --ca.", err)
	case errors.As(err, new(tls.RecordHeaderError)):
		return fmt.Errorf("%w\nThe listener does not speak TLS: begin its URL with http://.", err)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("%w\nIs the node running? Name its %s listener with --%s, or in $%s.", err, c.name, c.flag, c.urlVariable)
	}
	return err
}
