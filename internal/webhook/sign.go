package webhook

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"hash"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/relay/relay/internal/link"
)

const (
	idHeader        = "Webhook-Id"
	timestampHeader = "Webhook-Timestamp"
	signatureHeader = "Webhook-Signature"
)

// A Key is the decoded bytes of a signing secret.
type Key []byte

// ParseKey reads a secret as the receivers' libraries do: base64, with or without whsec_ before it.
func ParseKey(secret string) (Key, error) {
	key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimPrefix(secret, "whsec_"), "="))
	if err != nil || len(key) == 0 {
		return nil, errors.New("is not whsec_ followed by base64")
	}
	return key, nil
}

// ID returns the webhook-id of a message. It is a hash because an id is unique only together with
// its sender, and because a dot in it would let one signature stand for another id and payload.
// Receivers remember these values, so the form must never change.
func ID(from, id string) string {
	sum := sha256.Sum256([]byte(from + "\x00" + id)) // neither can hold a control character
	return "msg_" + hex.EncodeToString(sum[:20])
}

// idOf is ID for a message whose id may have been used before.
func idOf(m *link.Message) string {
	if m.Use == "" {
		return ID(m.From, m.ID)
	}
	return ID(m.From, m.ID+"\x00"+m.Use)
}

// sign adds the timestamp and the signatures to a header that has the id.
func sign(ctx context.Context, header http.Header, keys []Key, payload link.Payload) error {
	header.Set(timestampHeader, strconv.FormatInt(time.Now().Unix(), 10))
	if len(keys) == 0 {
		return nil
	}
	macs, writers := make([]hash.Hash, len(keys)), make([]io.Writer, len(keys))
	for i, key := range keys {
		macs[i] = hmac.New(sha256.New, key)
		macs[i].Write([]byte(header.Get(idHeader) + "." + header.Get(timestampHeader) + "."))
		writers[i] = macs[i]
	}
	if err := copyPayload(ctx, io.MultiWriter(writers...), payload); err != nil {
		return err
	}
	signatures := make([]string, len(keys))
	for i, mac := range macs {
		signatures[i] = "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	header.Set(signatureHeader, strings.Join(signatures, " "))
	return nil
}

func copyPayload(ctx context.Context, w io.Writer, payload link.Payload) error {
	if data, inMemory := payload.Bytes(); inMemory {
		_, err := w.Write(data)
		return err
	}
	r, err := payload.Open(0)
	if err != nil {
		return err
	}
	defer r.Close()
	for ctx.Err() == nil {
		if _, err := io.CopyN(w, r, link.MaxInline); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return ctx.Err()
}
