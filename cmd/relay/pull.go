package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/folder"
	"github.com/relay/relay/internal/remote"
	"github.com/relay/relay/internal/wake"
)

const (
	pullBatch  = 100
	followWait = 25 * time.Second
	// maxFruitless is how many leases in a row may be lost without bringing a file.
	maxFruitless = 3
	// lastAckTime is what an interrupted pull gets to acknowledge the files that it has placed.
	lastAckTime = 5 * time.Second
)

type pullFlags struct {
	connection
	format
	max               natural
	wait, lease       time.Duration
	follow, envelopes bool
}

func pullCommand() *cobra.Command {
	var f pullFlags
	command := &cobra.Command{
		Use:   "pull MAILBOX FOLDER",
		Short: "Move a mailbox's messages into a folder",
		Long: `Pull writes each message to a file and prints its path, until the mailbox is empty. A file
appears whole, after its digest has been checked, and is acknowledged only once it is synced.

It can be killed at any moment. The next pull into the same folder writes no message twice, even
if the file has been moved away since; what it needs for that is in the folder's .relay.`,
		Example: `  relay pull erp inbox
  relay pull erp inbox --follow --envelopes
  relay pull acme inbox --url https://relay.example:8443 --token-file acme.token`,
		Args: arguments(2, 2, "name a mailbox and a folder, as in: relay pull erp inbox"),
		RunE: f.run(f.pull),
	}
	flags := command.Flags()
	flags.BoolVarP(&f.follow, "follow", "f", false, "go on waiting for messages, until Ctrl-C or SIGTERM")
	flags.DurationVar(&f.wait, "wait", 0, "wait this `DURATION`, up to 5m, for the first message")
	flags.Var(&f.max, "max", "stop after `N` messages")
	flags.DurationVar(&f.lease, "lease", 0, "keep each batch from other readers for this `DURATION` (default the route's)")
	flags.BoolVar(&f.envelopes, "envelopes", false, "put FILE.envelope.json beside each file, before it appears")
	command.MarkFlagsMutuallyExclusive("follow", "wait")
	f.connection.register(command, partnerListener)
	f.registerPatience(command)
	f.format.register(command, "a line of JSON for each message, with its envelope")
	return command
}

type lease struct {
	ID       string          `json:"lease"`
	Expires  time.Time       `json:"lease_expires"`
	Messages []leasedMessage `json:"messages"`
}

type leasedMessage struct {
	pulledMessage
	Body    []byte `json:"body_base64"`
	BodyURL string `json:"body_url"`
}

type pulledMessage struct {
	hop.Envelope
	StoredAt time.Time `json:"stored_at"`
}

// A puller is one run of pull.
type puller struct {
	*pullFlags
	command *cobra.Command
	client  *remote.Client
	mailbox string
	into    *folder.Folder
	// acknowledged counts messages, and placed their new files.
	acknowledged, placed uint
}

func (f *pullFlags) pull(command *cobra.Command, client *remote.Client, args []string) error {
	if f.wait < 0 || f.wait > api.MaxWait || f.lease < 0 || f.lease > engine.MaxLease {
		return usagef("--wait must be from 0 to %s, and --lease from 0 to %s", api.MaxWait, engine.MaxLease)
	}
	into, err := folder.Open(command.Context(), args[1])
	if err != nil {
		return err
	}
	defer into.Close()
	p := &puller{pullFlags: f, command: command, client: client, mailbox: remote.Path("/v1/mailboxes", args[0]), into: into}
	if err = p.drain(); f.follow && command.Context().Err() != nil {
		return nil
	}
	if err == nil && !f.json {
		say(command.ErrOrStderr(), "Pulled %s.", count(int(p.placed), "message", "messages"))
	}
	return err
}

func (p *puller) drain() error {
	wait, fruitless := p.wait, 0
	for p.max == 0 || p.acknowledged < uint(p.max) {
		if p.follow {
			wait = followWait
		}
		l, err := p.take(wait)
		if err != nil {
			return err
		}
		if wait = 0; len(l.Messages) == 0 {
			if err := p.into.Sweep(); err != nil || !p.follow {
				return err
			}
			continue
		}
		before := p.placed
		if err = p.store(l); err == nil || p.placed > before {
			fruitless = 0
		}
		// The messages of a lost lease come again, and the folder knows which it has.
		if fruitless++; err != nil && (hop.CodeOf(err) != hop.LeaseUnknown || fruitless > maxFruitless) {
			return fmt.Errorf("%w\nWhat was not acknowledged comes again once its lease has run out.", err)
		}
	}
	return nil
}

func (p *puller) take(wait time.Duration) (l lease, err error) {
	batch := uint(pullBatch)
	if p.max > 0 {
		batch = min(batch, uint(p.max)-p.acknowledged)
	}
	query := url.Values{"max": {strconv.Itoa(int(batch))}, "wait": {milliseconds(wait)}}
	if p.lease > 0 {
		query.Set("lease", milliseconds(p.lease))
	}
	err = p.retry(p.command, func() error {
		return p.client.Call(p.command.Context(), remote.Request{Method: http.MethodPost, Path: p.mailbox + "/pull", Query: query, Wait: wait}, &l)
	})
	if err == nil && l.Messages == nil {
		err = errors.New("the answer is not a lease; check the URL")
	}
	return l, err
}

func (p *puller) store(l lease) error {
	var files, payloads []*folder.File
	for _, m := range l.Messages {
		file := &folder.File{
			// An id can be used again once the node has forgotten it, so the time is part of the key.
			Key:  fmt.Sprintf("%x %x %x %x %d", m.From, m.To, m.ID, m.Digest[:], m.StoredAt.UnixNano()),
			Name: folder.Name(&m.Envelope, m.StoredAt), Size: m.Size, Digest: m.Digest,
			Write: func(w io.Writer) error { return p.fetch(w, &m) },
		}
		if p.envelopes {
			text, err := json.Marshal(m.pulledMessage)
			if err != nil {
				return err
			}
			files = append(files, &folder.File{
				Key: file.Key + " envelope", Name: file.Name + ".envelope.json", Size: int64(len(text)), Digest: sha256.Sum256(text),
				Write: func(w io.Writer) error { _, err := w.Write(text); return err },
			})
		}
		files, payloads = append(files, file), append(payloads, file)
	}
	stopExtending := p.keepExtending(l)
	err := p.into.Place(files)
	stopExtending()
	for i, file := range payloads {
		if file.Path != "" {
			err = errors.Join(err, p.report(file, l.Messages[i].pulledMessage))
		}
	}
	if err == nil {
		err = p.acknowledge(l)
	}
	if err == nil {
		p.into.Forget(files)
		p.acknowledged += uint(len(l.Messages))
	}
	return err
}

// keepExtending keeps a lease from running out during a long download, which would count against its messages.
func (p *puller) keepExtending(l lease) (stop func()) {
	// The bounds are for a clock that differs from the node's.
	interval := min(max(time.Until(l.Expires)/3, 100*time.Millisecond), 10*time.Second)
	ctx, cancel := context.WithCancel(p.command.Context())
	var extending sync.WaitGroup
	extending.Go(func() {
		for wake.Sleep(ctx, interval, nil) {
			// If this fails, the acknowledgement says whether the lease was lost.
			_ = p.client.Post(ctx, p.mailbox+"/extend", map[string]string{"lease": l.ID, "for": milliseconds(p.lease)}, &struct{}{})
		}
	})
	return func() {
		cancel()
		extending.Wait()
	}
}

// fetch writes a payload. A download that breaks off goes on where it was.
func (p *puller) fetch(w io.Writer, m *leasedMessage) error {
	if m.BodyURL == "" {
		_, err := w.Write(m.Body)
		return err
	}
	// Anything else, put after the node's address, could lead the token to another host.
	if !strings.HasPrefix(m.BodyURL, "/") {
		return fmt.Errorf("the body_url %.100q is not a path", m.BodyURL)
	}
	bar := newProgress(p.command.ErrOrStderr(), m.ID, m.Size)
	defer bar.end()
	var offset int64
	attempt := func() error {
		request := remote.Request{Path: m.BodyURL}
		if offset > 0 {
			request.Header = http.Header{"Range": {fmt.Sprintf("bytes=%d-", offset)}}
		}
		response, err := p.client.Open(p.command.Context(), request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusPartialContent {
			if _, err := io.CopyN(io.Discard, response.Body, offset); err != nil {
				return err
			}
		}
		n, err := io.Copy(io.MultiWriter(w, bar), response.Body)
		if offset += n; offset == m.Size && remote.Retryable(err) {
			return nil
		}
		return err
	}
	// Patience begins anew for as long as bytes keep coming.
	for {
		before := offset
		if err := p.retry(p.command, attempt); !remote.Retryable(err) || offset == before {
			return err
		}
	}
}

func (p *puller) report(file *folder.File, m pulledMessage) error {
	if file.Again {
		say(p.command.ErrOrStderr(), "%s was written before, and is only acknowledged.", file.Path)
		return nil
	}
	p.placed++
	return p.print(p.command, struct {
		File string `json:"file"`
		pulledMessage
	}{file.Path, m}, "%s", file.Path)
}

func (p *puller) acknowledge(l lease) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(p.command.Context()))
	defer cancel()
	defer context.AfterFunc(p.command.Context(), func() { time.AfterFunc(lastAckTime, cancel) })()
	return p.retry(p.command, func() error {
		return p.client.Post(ctx, p.mailbox+"/ack", map[string]string{"lease": l.ID}, &struct{}{})
	})
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%dms", d.Milliseconds()) }
