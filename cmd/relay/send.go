package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode"

	"github.com/google/uuid"
	"github.com/spf13/cobra"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/remote"
)

// From this size on, a refusal is awaited before the upload.
const expectContinueFrom = 1 << 20

type sendFlags struct {
	connection
	format
	// envelope is what all messages of the run share.
	envelope     hop.Envelope
	properties   []string
	expires      string
	idFrom, wait choice
	waitTimeout  time.Duration
	allowEmpty   bool
}

func sendCommand() *cobra.Command {
	var f sendFlags
	command := &cobra.Command{
		Use:   "send RECIPIENT [FILE...]",
		Short: "Send files, or standard input",
		Long: `Send makes a message of each file, or of standard input, in the order given. It stops at the
first that the node does not store.

It is safe to run again. The id is made from the file's name and bytes, the recipient, and the group,
sequence, type, conversation, in-reply-to and properties, so the node recognises a repeat for as long
as its duplicate window lasts. To send the same thing twice on purpose, give --id or --id-from random.

It exits with 3 if the node could not be reached in time, and with 4 if every message is stored but
one has failed or has not come as far as --wait asks.`,
		Example: `  relay send erp invoice-4711.xml
  relay send erp --group customer-7 --wait delivered orders/*.json
  pg_dump shop | relay send archive --id shop-2030-01-31
  relay send erp invoice.xml --url https://relay.example:8443 --token-file acme.token`,
		Args: arguments(1, -1, "name the recipient, as in: relay send erp invoice.xml"),
		RunE: f.run(f.send),
	}
	flags, e := command.Flags(), &f.envelope
	flags.StringVar(&e.ID, "id", "", "the `ID` of the one message")
	f.idFrom.register(command, "id-from", "make each id from the file's `SOURCE`", "content", "name", "random")
	flags.StringVar(&e.Group, "group", "", "keep the order among the messages of this `GROUP`")
	flags.Var((*natural)(&e.Sequence), "sequence", "number the messages in their group, from `N` on")
	flags.BoolVar(&e.Last, "last", false, "close the numbered group with the last file")
	flags.StringVar(&e.Type, "type", "", "a `LABEL` for the kind of message")
	flags.StringVar(&e.Conversation, "conversation", "", "a `LABEL` across groups and directions")
	flags.StringVar(&e.InReplyTo, "in-reply-to", "", "the `ID` of the message that this one answers")
	flags.StringVar(&e.ContentType, "content-type", "", "the media `TYPE` (default by the file's extension)")
	flags.StringVar(&e.ContentEncoding, "content-encoding", "", "the `ENCODING` that the file already has, such as gzip")
	flags.StringArrayVar(&f.properties, "property", nil, "add the property `NAME=VALUE`; may be repeated")
	flags.StringVar(&f.expires, "expires", "", "fail unless delivered by `TIME`, as in 2030-01-31T12:00:00Z or 12h")
	flags.BoolVar(&f.allowEmpty, "allow-empty", false, "send an empty pipe too, which often means that its writer failed")
	f.wait.register(command, "wait", "wait for this `STEP`", "stored", "forwarded", "delivered", "reply")
	flags.DurationVar(&f.waitTimeout, "wait-timeout", 30*time.Second, "wait so for this `DURATION` at most, up to 5m")
	command.MarkFlagsMutuallyExclusive("id", "id-from")
	f.connection.register(command, partnerListener)
	f.registerPatience(command)
	f.format.register(command, "a line of JSON for each message")
	return command
}

func (f *sendFlags) send(command *cobra.Command, client *remote.Client, args []string) error {
	paths := args[1:]
	if len(paths) == 0 {
		if isTerminal(command.InOrStdin()) {
			return usagef("name the recipient and then a file, or - to type the message")
		}
		paths = []string{standardInput}
	}
	if err := f.prepare(args[0], paths); err != nil {
		return err
	}
	if command.Flags().Changed("wait-timeout") && f.waitTimeout > 0 && f.wait.value == "stored" {
		return usagef("--wait-timeout has no effect without --wait forwarded, delivered or reply")
	}
	var troubles []error
	for i, path := range paths {
		e := f.envelope
		if e.Sequence != 0 {
			e.Sequence += uint64(i)
		}
		e.Last = e.Last && i == len(paths)-1
		switch err := f.sendFile(command, client, e, path); {
		case errors.As(err, new(troubleError)):
			troubles = append(troubles, err)
		case err != nil && i < len(paths)-1:
			return fmt.Errorf("%w\nThe %s after it went unsent.", err, count(len(paths)-1-i, "file", "files"))
		case err != nil:
			return err
		}
	}
	return errors.Join(troubles...)
}

// prepare finds what can be found wrong before anything is sent.
func (f *sendFlags) prepare(to string, paths []string) (err error) {
	e := &f.envelope
	e.To, e.From, e.Properties = to, cmp.Or(f.from, "the caller"), map[string]string{}
	for _, property := range f.properties {
		name, value, ok := strings.Cut(property, "=")
		name = strings.ToLower(strings.TrimSpace(name))
		if _, taken := e.Properties[name]; !ok || taken {
			return usagef("--property %q must be NAME=VALUE, with a name of its own", property)
		}
		e.Properties[name] = strings.TrimSpace(value)
	}
	if f.expires != "" {
		if e.Expires, err = envelope.ParseExpires("--expires", f.expires); err != nil {
			return usageError{err}
		}
	}
	switch err := e.Validate(); {
	case err != nil:
		return usageError{err}
	case len(paths) > 1 && (e.ID != "" || f.wait.value == "reply"):
		return usagef("--id and --wait reply are for one file, and there are %d", len(paths))
	case f.json && f.wait.value == "reply":
		return usagef("--wait reply prints the reply's payload, so it cannot go with --json")
	case f.waitTimeout < 0 || f.waitTimeout > api.MaxWait:
		return usagef("--wait-timeout must be from 0 to %s", api.MaxWait)
	}
	for _, path := range paths {
		if path == standardInput {
			if len(paths) > 1 || f.idFrom.value == "name" {
				return usagef("standard input goes alone, and has no name to make an id from")
			}
		} else if info, err := os.Stat(path); err != nil {
			return fmt.Errorf("%s; nothing was sent", inert(err.Error()))
		} else if info.IsDir() {
			return fmt.Errorf("%q is a folder: name the files in it; nothing was sent", path)
		}
	}
	return nil
}

func (f *sendFlags) sendFile(command *cobra.Command, client *remote.Client, e hop.Envelope, path string) error {
	p, err := openPayload(command, path)
	if err != nil {
		return fmt.Errorf("%q: %w", path, err)
	}
	defer p.close()
	if p.size == 0 && p.name == "" && !f.allowEmpty {
		return errors.New("the input is empty, so nothing was sent; if that is meant, add --allow-empty")
	}
	f.describe(&e, p)
	var status *engine.Status
	err = f.retry(command, func() (err error) {
		status, err = f.attempt(command, client, e, p)
		return err
	})
	switch {
	case remote.Retryable(err):
		return fmt.Errorf("%q: %w\nIt may or may not be stored. Sending it again with the id %q is safe.", path, err, e.ID)
	case err != nil:
		return fmt.Errorf("%q: %w", path, err)
	case status == nil:
		return nil
	}
	return f.report(command, path, status)
}

// describe gives an envelope what follows from its payload.
func (f *sendFlags) describe(e *hop.Envelope, p *payload) {
	name := strings.TrimSpace(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '_'
		}
		return r
	}, p.name))
	properties := map[string]string{}
	if name != "" {
		properties[envelope.FileNameProperty] = name
	}
	maps.Copy(properties, e.Properties)
	e.Properties, e.Digest = properties, p.digest
	byExtension, _, _ := strings.Cut(mime.TypeByExtension(filepath.Ext(name)), ";") // the charset would be a guess
	e.ContentType = cmp.Or(e.ContentType, byExtension, "application/octet-stream")
	switch {
	case e.ID != "":
	case f.idFrom.value == "random":
		e.ID = uuid.Must(uuid.NewV7()).String()
	case f.idFrom.value == "name" && name != "":
		e.ID = name
	default:
		e.ID = contentID(e, cmp.Or(name, "stdin"))
	}
}

// contentID must never change: a run before an upgrade and its repeat after it would be two messages.
func contentID(e *hop.Envelope, name string) string {
	// Maps are printed in the order of their keys.
	sum := sha256.Sum256(fmt.Appendf(nil, "%x %x %x %d %x %x %x %x", e.Digest[:], e.To, e.Group, e.Sequence, e.Type, e.Conversation, e.InReplyTo, e.Properties))
	return fmt.Sprintf("%s-%x", name, sum[:12])
}

// attempt returns no status if the answer was a reply, which it has printed.
func (f *sendFlags) attempt(command *cobra.Command, client *remote.Client, e hop.Envelope, p *payload) (*engine.Status, error) {
	// The wait is always stated, since an agreement's default could hand over a reply that nobody reads.
	header := http.Header{envelope.Wait: {f.wait.value}, envelope.WaitTimeout: {milliseconds(f.waitTimeout)}}
	path := remote.Path("/v1/to", e.To)
	e.From, e.To = "", ""
	envelope.Write(header, &e)
	if p.size >= expectContinueFrom {
		header.Set("Expect", "100-continue")
	}
	bar := newProgress(command.ErrOrStderr(), cmp.Or(p.name, "sending"), p.size)
	response, err := client.Open(command.Context(), remote.Request{
		Method: http.MethodPost, Path: path, Header: header, Body: io.TeeReader(p.reader(), bar), Size: p.size, Wait: f.waitTimeout,
	})
	bar.end()
	if hop.CodeOf(err) == hop.DigestMismatch {
		return nil, fmt.Errorf("%w; did the file change while it was being sent?", err)
	} else if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK && f.wait.value == "reply" && response.Header.Get(envelope.ID) != "" {
		return nil, printReply(command.Context(), command.OutOrStdout(), response)
	}
	var status engine.Status
	err = json.NewDecoder(io.LimitReader(response.Body, 4<<20)).Decode(&status)
	if remote.Retryable(err) {
		return nil, err
	} else if err != nil || status.ID != e.ID || status.Digest != e.Digest {
		return nil, errors.New("the answer is not a node's receipt for this message; check the URL")
	}
	return &status, nil
}

// printReply prints nothing until it has all, so that a retry prints nothing twice.
func printReply(ctx context.Context, out io.Writer, response *http.Response) error {
	reply, err := spool(ctx, response.Body)
	if err != nil {
		return err
	}
	defer reply.close()
	if digest := response.Header.Get(envelope.ContentDigest); digest != "" && digest != reply.digest.String() {
		return errors.New("the reply does not match its digest")
	}
	if !isTerminal(out) {
		_, err = io.Copy(out, reply.reader())
		return err
	}
	if reply.size > maxInMemory {
		return errors.New("the reply is too large for a terminal; run the command again with its output in a file")
	}
	text, err := io.ReadAll(reply.reader())
	sayLines(out, string(text))
	return err
}

func (f *sendFlags) report(command *cobra.Command, path string, status *engine.Status) error {
	repeat := ""
	if status.Duplicate {
		repeat = " (a duplicate: the node already had it)"
	}
	line := struct {
		File string `json:"file"`
		*engine.Status
	}{path, status}
	if status.Trail == nil {
		status.Trail = []hop.Event{}
	}
	// With --wait reply, standard output is for the reply alone.
	if f.wait.value != "reply" {
		if err := f.print(command, line, "%s %s%s", status.State, status.ID, repeat); err != nil {
			return err
		}
	}
	switch wait := hop.State(f.wait.value); {
	case status.State == hop.Failed:
		return troubleError{fmt.Errorf("%q has failed: %s", status.ID, inert(lastFault(status.Trail)))}
	case wait == "reply":
		return troubleError{fmt.Errorf("%q is %s, but no reply was given within %s", status.ID, status.State, f.waitTimeout)}
	case wait != hop.Stored && status.State != wait && status.State != hop.Delivered:
		return troubleError{fmt.Errorf("%q is %s, but not %s after %s; the node goes on trying", status.ID, status.State, wait, f.waitTimeout)}
	}
	return nil
}
