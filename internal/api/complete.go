package api

import (
	"encoding/hex"
	"errors"
	"strings"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/engine"
	"github.com/relay/relay/internal/envelope"
	"github.com/relay/relay/internal/extract"
	"github.com/relay/relay/internal/link"
)

// Complete fills in, from the message itself, the id and group that its sender did not state.
func Complete(s *link.Submission, rules engine.Extract) error {
	if err := completeFromEvent(s); err != nil {
		return err
	}
	var pointers []string
	var fields []*string
	if s.ID == "" && rules.ID != "" {
		pointers, fields = append(pointers, rules.ID), append(fields, &s.ID)
	}
	if s.Group == "" && rules.Group != "" {
		pointers, fields = append(pointers, rules.Group), append(fields, &s.Group)
	}
	if len(pointers) > 0 {
		texts, err := extractFrom(s, "the agreement takes "+strings.Join(pointers, " and ")+" from the payload", pointers...)
		if err != nil {
			return err
		}
		for i, field := range fields {
			*field = texts[i]
		}
	}
	// Numbered messages may have equal payloads, and one payload may go to several recipients.
	if s.ID == "" && s.Sequence == 0 && rules.IDFromDigest {
		digest := s.Payload.Digest()
		s.ID = s.To + ":" + hex.EncodeToString(digest[:])
	}
	return nil
}

func completeFromEvent(s *link.Submission) error {
	switch {
	case s.ID != "":
	case len(s.CloudEvent) > 0:
		s.ID = envelope.EventID(s.CloudEvent["source"], s.CloudEvent["id"])
	case envelope.IsStructuredEvent(s.ContentType):
		texts, err := extractFrom(s, "a CloudEvent is known by its source and id", "/source", "/id")
		if err != nil {
			return err
		}
		s.ID = envelope.EventID(texts[0], texts[1])
	}
	return nil
}

// extractFrom gives purpose with a refusal, since the sender may not know that its payload is read.
func extractFrom(s *link.Submission, purpose string, pointers ...string) ([]string, error) {
	if s.ContentEncoding != "" && !strings.EqualFold(s.ContentEncoding, "identity") {
		return nil, invalid("%s, but the payload is encoded as %.64q; send it unencoded, or state id and group", purpose, s.ContentEncoding)
	}
	texts, err := extract.Required(s.Payload, pointers...)
	if cause, ok := errors.AsType[*hop.Error](err); ok && cause.Code == hop.InvalidRequest {
		return nil, invalid("%s, but %s", purpose, cause.Detail)
	}
	return texts, err
}
