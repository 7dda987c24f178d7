package main

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/relay/relay/internal/as4/ebms"
	"github.com/relay/relay/internal/as4/wssec"
	"github.com/relay/relay/internal/as4test"
	"github.com/relay/relay/internal/link"
)

const (
	rsaAlone, overAS4 = "RSA alone", "over AS4"

	as4Messages, as4Size, as4Connections = 4000, 10 << 10, 32
	as4LargeSize                         = 500 * mebibyte

	receiverMemory metric = "peak MiB of the receiver"
)

var as4Intake = scenario{
	name: "as4-intake", about: "Signed and encrypted AS4 messages of 10 KiB",
	setUp:   prepareAS4,
	targets: []target{ratio(rate, relay, rsaAlone).atLeast(0.5)},
}

var as4LargePayload = scenario{
	name: "as4-large-payload", about: "One payload of 500 MiB, signed and encrypted",
	setUp:      among(contender{overAS4, passOverAS4}),
	targets:    []target{figure(memory, overAS4).atMost(200), figure(receiverMemory, overAS4).atMost(200)},
	mostRounds: 1,
}

// startGateway starts a node with the PartyId own, whose party gateway has the PartyId other.
func (t *trial) startGateway(ctx context.Context, own, other, agreement, link string) (*node, error) {
	ownFiles, err := as4test.WriteFiles(t.dir, as4test.Key(own))
	if err != nil {
		return nil, err
	}
	otherFiles, err := as4test.WriteFiles(t.dir, as4test.Key(other))
	if err != nil {
		return nil, err
	}
	return t.startNode(ctx, own, fmt.Sprintf("  gateway: {may_send_to: [%s], as4: {id: %s, certificate: %q, %s}}\nas4: {id: %s, keys: [{cert: %q, key: %q}]}\n%s",
		recipient, other, otherFiles.Cert, agreement, own, ownFiles.Cert, ownFiles.Key, route(link)))
}

func (t *trial) startReceiver(ctx context.Context) (*node, error) {
	return t.startGateway(ctx, "receiver", "sender", "deliver_to: "+recipient, "mailbox: {}")
}

func passOverAS4(ctx context.Context, t *trial) (figures, error) {
	receiver, err := t.startReceiver(ctx)
	if err != nil {
		return nil, err
	}
	sender, err := t.startGateway(ctx, "sender", "receiver", fmt.Sprintf("url: %q", receiver.URL+"/as4"), "as4: {party: gateway}")
	if err != nil {
		return nil, err
	}
	taken, err := t.pass(ctx, sender, as4LargeSize, func() (digest, error) { return receiver.collectPayload(ctx) })
	if err == nil {
		taken[receiverMemory], err = peakMebibytes(receiver.Process)
	}
	return taken, err
}

// A push is packed before the clock starts, since the sender's RSA would take the receiver's cores.
type push struct {
	id, contentType string
	payload, body   []byte
	references      []wssec.Reference
}

func prepareAS4(ctx context.Context, t *trial) ([]contender, error) {
	pushes := make([]push, scaled(t.settings, as4Messages))
	if _, err := spread(len(pushes), runtime.NumCPU(), func(i int) error { return pushes[i].pack(ctx, i) }); err != nil {
		return nil, err
	}
	return []contender{
		{relay, func(ctx context.Context, t *trial) (figures, error) { return receivePushes(ctx, t, pushes) }},
		{rsaAlone, func(context.Context, *trial) (figures, error) { return timeRSA(len(pushes)) }},
	}, nil
}

// spread has some workers do so many jobs, and returns how many were done a second.
func spread(jobs, workers int, do func(job int) error) (float64, error) {
	var all errgroup.Group
	var begun atomic.Int64
	begin := time.Now()
	for range workers {
		all.Go(func() (err error) {
			for job := int(begun.Add(1)); job <= jobs && err == nil; job = int(begun.Add(1)) {
				err = do(job - 1)
			}
			return err
		})
	}
	err := all.Wait()
	return float64(jobs) / time.Since(begin).Seconds(), err
}

func (p *push) pack(ctx context.Context, number int) error {
	p.id, p.payload = rand.Text()+"@sender", make([]byte, as4Size)
	_, _ = rand.Read(p.payload)
	party := func(id, role string) ebms.Party {
		return ebms.Party{IDs: []ebms.Typed{{Type: "urn:oasis:names:tc:ebcore:partyid-type:unregistered", Value: id}}, Role: role}
	}
	packed, err := ebms.Pack(ctx, &ebms.Message{User: &ebms.UserMessage{
		Info: ebms.Info{ID: p.id, Timestamp: time.Now()}, From: party("sender", ebms.InitiatorRole), To: party("receiver", ebms.ResponderRole),
		Service: ebms.Typed{Value: ebms.DefaultService}, Action: ebms.DefaultAction, ConversationID: strconv.Itoa(number),
		Properties: []ebms.Property{{Name: "originalSender", Value: senderName}, {Name: "finalRecipient", Value: recipient}},
		Parts:      []ebms.Part{{Compressed: true, Payload: link.Bytes(p.payload)}},
	}}, ebms.Security{Signer: as4test.Key("sender"), Recipient: as4test.Key("receiver").Certificate}, ebms.Storage{})
	if err != nil {
		return err
	}
	defer packed.Close()
	p.contentType, p.references = packed.ContentType, packed.References
	p.body, err = io.ReadAll(packed.Open())
	return err
}

func receivePushes(ctx context.Context, t *trial, pushes []push) (figures, error) {
	n, err := t.startReceiver(ctx)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: as4Connections}}
	defer client.CloseIdleConnections()
	receipts, taken := make([]bytes.Buffer, len(pushes)), figures{}
	err = t.profiled(ctx, func() (err error) {
		taken[rate], err = spread(len(pushes), as4Connections, func(i int) error {
			request, err := http.NewRequestWithContext(ctx, http.MethodPost, n.URL+"/as4", bytes.NewReader(pushes[i].body))
			if err != nil {
				return err
			}
			request.Header.Set("Content-Type", pushes[i].contentType)
			response, err := client.Do(request) //nolint:bodyclose // readAnswer closes it
			if err != nil {
				return err
			}
			return readAnswer(response, &receipts[i])
		})
		return err
	}, n)
	for i := 0; i < len(pushes) && err == nil; i++ {
		err = pushes[i].checkReceipt(ctx, &receipts[i])
	}
	if err != nil {
		return nil, err
	}
	return taken, n.collectPushes(ctx, pushes)
}

func (p *push) checkReceipt(ctx context.Context, answer io.Reader) error {
	r, err := ebms.Read(ctx, "application/soap+xml", answer, ebms.Storage{})
	if err != nil {
		return err
	}
	defer r.Close()
	if err := r.Verify(ctx, ebms.Policy{Signers: []*x509.Certificate{as4test.Key("receiver").Certificate}}); err != nil {
		return err
	}
	if len(r.Signals) != 1 {
		return errors.New("the answer is not one signal")
	}
	return r.Signals[0].CheckReceipt(p.id, p.references)
}

func (n *node) collectPushes(ctx context.Context, pushes []push) error {
	due := map[string][]byte{}
	for _, p := range pushes {
		due[p.id] = p.payload
	}
	for {
		pulled, err := n.pull(ctx, 0)
		if err != nil {
			return err
		}
		if len(pulled.Messages) == 0 {
			break
		}
		for _, m := range pulled.Messages {
			if payload, isDue := due[m.ID]; !isDue || !bytes.Equal(payload, m.Body) {
				return fmt.Errorf("doubled or altered: message %.60q", m.ID)
			}
			delete(due, m.ID)
		}
		if err := n.acknowledge(ctx, pulled); err != nil {
			return err
		}
	}
	if len(due) > 0 {
		return fmt.Errorf("lost: %d messages that had their receipts", len(due))
	}
	return nil
}

// timeRSA does on every core what receiving a message cannot do without: one signature is verified, one
// key is decrypted, and one receipt is signed.
func timeRSA(messages int) (figures, error) {
	key, sum := as4test.Key("receiver").Key, sha256.Sum256(nil)
	signature, err := rsa.SignPKCS1v15(nil, key, crypto.SHA256, sum[:])
	if err != nil {
		return nil, err
	}
	wrapped, err := rsa.EncryptOAEP(sha256.New(), rand.Reader, &key.PublicKey, sum[:16], nil)
	if err != nil {
		return nil, err
	}
	perSecond, err := spread(messages, runtime.NumCPU(), func(int) error {
		_, decrypting := rsa.DecryptOAEP(sha256.New(), nil, key, wrapped, nil)
		_, signing := rsa.SignPKCS1v15(nil, key, crypto.SHA256, sum[:])
		return errors.Join(rsa.VerifyPKCS1v15(&key.PublicKey, crypto.SHA256, sum[:], signature), decrypting, signing)
	})
	return figures{rate: perSecond}, err
}
