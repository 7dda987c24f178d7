package relay

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/relay/relay/internal/checkup"
	"github.com/relay/relay/internal/host"
	"github.com/relay/relay/internal/textfile"
)

const (
	examineTimeout = time.Minute
	examinedAtOnce = 16
)

// A Finding is the result of one of Examine's checks.
type Finding struct {
	Level FindingLevel `json:"level"`
	// Subject is what was checked, mostly as the key of its setting, and Detail what was found.
	Subject string `json:"subject"`
	Detail  string `json:"detail"`
	// Mend says what to do about a warning or failure.
	Mend string `json:"mend,omitempty"`
}

// A FindingLevel says how bad a finding is.
type FindingLevel string

// The levels of a finding.
const (
	FindingOK      FindingLevel = "ok"
	FindingSkipped FindingLevel = "skipped" // it cannot be checked from here
	FindingWarning FindingLevel = "warning" // it works, but is unwise or will stop working
	FindingFailure FindingLevel = "failure"
)

// An examination checks one subject, and changes nothing.
type examination struct {
	subject string
	run     func(context.Context, *checkup.Report)
}

// Examine checks what a node would depend on: the configuration, the disk, certificates, the peers that it
// dials, and Kafka. It is safe beside a node that runs on c, and writes only a few small files, which it removes.
func (c Config) Examine(ctx context.Context) []Finding {
	p := newPlan(c, zerolog.Nop())
	own := checkup.Report{Subject: "configuration"}
	for _, problem := range p.report.Problems {
		own.Fail("correct that setting", "%s", problem)
	}
	if len(own.Findings) > 0 {
		return findingsOf(own)
	}
	own.Pass("it is valid")
	for _, warning := range p.report.Warnings {
		own.Warn("change "+warning.Path+", unless this is meant", "%s", warning)
	}
	all := p.allExaminations()
	reports := make([]checkup.Report, len(all))
	var group errgroup.Group
	group.SetLimit(examinedAtOnce)
	for i, x := range all {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, examineTimeout)
			defer cancel()
			reports[i].Subject = x.subject
			x.run(ctx, &reports[i])
			return nil
		})
	}
	_ = group.Wait() // faults are findings
	return append(findingsOf(own), findingsOf(reports...)...)
}

func findingsOf(reports ...checkup.Report) (findings []Finding) {
	for _, report := range reports {
		for _, f := range report.Findings {
			findings = append(findings, Finding{FindingLevel(f.Level), f.Subject, f.Detail, f.Mend})
		}
	}
	return findings
}

func (p *plan) allExaminations() []examination {
	c := p.config
	all := []examination{{"data", func(ctx context.Context, r *checkup.Report) {
		r.Disk(ctx, c.Data, uint64(*c.MinFree), uint64(c.MaxPayload))
		r.Journal(ctx, c.Data)
	}}}
	all = append(append(all, certificatesIn("", reflect.ValueOf(c))...), p.examinations...)
	all = append(all, p.as4Examinations()...)
	if p.kafka != nil {
		all = append(all, examination{"kafka", func(ctx context.Context, r *checkup.Report) { p.kafka.Examine(ctx, c.Node, p.kafkaNeeds, r) }})
	}
	return all
}

func (p *plan) as4Examinations() (all []examination) {
	if p.as4 == nil {
		return nil
	}
	add := func(subject string, certificates []*x509.Certificate, keys ...AS4Key) {
		all = append(all, examination{subject, func(ctx context.Context, r *checkup.Report) {
			for _, certificate := range certificates {
				r.Alternative(host.From(ctx).Now(), certificate, certificates)
			}
			for _, key := range keys {
				r.PrivateKey(cmp.Or(key.Key, key.PKCS12))
			}
		}})
	}
	var own []*x509.Certificate
	for _, pair := range p.as4.Keys {
		own = append(own, pair.Certificate)
	}
	add("as4.keys", own, p.config.AS4.Keys...)
	for _, name := range slices.Sorted(maps.Keys(p.as4.Partners)) {
		add("parties."+name+".as4.certificate", p.as4.Partners[name].Signers)
		if len(p.config.Parties[name].AS4.EncryptFor) > 0 {
			add("parties."+name+".as4.encrypt_for", p.as4.Partners[name].Recipients)
		}
	}
	return all
}

// certificatesIn goes by the settings' types, so that the TLS of a new kind of link is not forgotten.
func certificatesIn(key string, value reflect.Value) (found []examination) {
	add := func(name, path string, check func(*checkup.Report, time.Time, []*x509.Certificate)) {
		if path == "" {
			return
		}
		found = append(found, examination{key + name, func(ctx context.Context, r *checkup.Report) {
			if certificates, err := textfile.Certificates(path); err != nil {
				r.Fail("restore the file", "%s %v", path, err)
			} else {
				check(r, host.From(ctx).Now(), certificates)
			}
		}})
	}
	identity := func(cert, privateKey string, purpose x509.ExtKeyUsage) {
		add(".cert", cert, func(r *checkup.Report, now time.Time, chain []*x509.Certificate) {
			r.Identity(now, chain, privateKey, purpose)
		})
	}
	pinned := func(paths []string) {
		for i, path := range paths {
			add(fmt.Sprintf(".certificate[%d]", i), path, func(r *checkup.Report, now time.Time, chain []*x509.Certificate) {
				r.Alternative(now, chain[0], firstCertificates(paths))
			})
		}
	}
	switch setting := value.Interface().(type) {
	case ServerTLS:
		identity(setting.Cert, setting.Key, x509.ExtKeyUsageServerAuth)
		add(".client_ca", setting.ClientCA, (*checkup.Report).Authorities)
	case ClientTLS:
		identity(setting.Cert, setting.Key, x509.ExtKeyUsageClientAuth)
		add(".ca", setting.CA, (*checkup.Report).Authorities)
	case Party:
		pinned(setting.Certificates)
	case Peer:
		pinned(setting.Certificates)
	}
	children := childrenOf(key, value)
	for _, key := range slices.Sorted(maps.Keys(children)) {
		found = append(found, certificatesIn(key, children[key])...)
	}
	return found
}

// firstCertificates returns the first of each file that can be read.
func firstCertificates(paths []string) (firsts []*x509.Certificate) {
	for _, path := range paths {
		if chain, err := textfile.Certificates(path); err == nil {
			firsts = append(firsts, chain[0])
		}
	}
	return firsts
}

// childrenOf returns the settings directly under one, by their keys.
func childrenOf(key string, value reflect.Value) map[string]reflect.Value {
	children := map[string]reflect.Value{}
	switch value.Kind() {
	case reflect.Pointer:
		if !value.IsNil() {
			children[key] = value.Elem()
		}
	case reflect.Slice:
		for i := range value.Len() {
			children[fmt.Sprintf("%s[%d]", key, i)] = value.Index(i)
		}
	case reflect.Map:
		for name, child := range value.Seq2() {
			children[key+"."+name.String()] = child
		}
	case reflect.Struct:
		for field, child := range value.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("yaml"), ","); name != "" && name != "-" {
				children[strings.TrimPrefix(key+"."+name, ".")] = child
			}
		}
	}
	return children
}
