package api

import (
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/relay/relay/internal/envelope"
)

// sendFields are the headers of a message, with the parameter that may stand for each.
var sendFields = []struct{ header, parameter string }{
	{envelope.IdempotencyKey, "id"}, {envelope.ID, "id"}, {envelope.Group, "group"}, {envelope.Sequence, "sequence"}, {envelope.Type, "type"},
	{envelope.Last, ""}, {envelope.Conversation, ""}, {envelope.InReplyTo, ""}, {envelope.Idempotent, ""},
	{envelope.Expires, ""}, {envelope.Wait, ""}, {envelope.WaitTimeout, ""},
}

// refuseMisspelt refuses a parameter that is plainly meant for a field which the request does not give otherwise.
// Senders may add parameters of their own, so words such as seq and expires pass.
func refuseMisspelt(query url.Values, header http.Header) error {
	for _, name := range slices.Sorted(maps.Keys(query)) {
		spelt := strings.ReplaceAll(strings.ToLower(name), "_", "-")
		for _, field := range sendFields {
			namesHeader := strings.EqualFold(spelt, field.header)
			switch {
			case header.Get(field.header) != "":
			case field.parameter == "":
				if namesHeader {
					return invalid("the parameter %.64q would have no effect; send the header %s", name, field.header)
				}
			case query.Has(field.parameter), field.parameter == "id" && hasID(header):
			case namesHeader || isSlipFor(spelt, field.parameter):
				return invalid("the parameter %.64q would have no effect; write it as %s", name, field.parameter)
			}
		}
	}
	return nil
}

func hasID(header http.Header) bool {
	return header.Get(envelope.IdempotencyKey) != "" || header.Get(envelope.ID) != ""
}

// isSlipFor reports whether text is the word, perhaps with a letter left out or two letters swapped.
func isSlipFor(text, word string) bool {
	// A slip in a shorter word makes too many other words.
	const shortest = 5
	if len(word) < shortest {
		return text == word
	}
	for i := range len(word) {
		if text == word[:i]+word[i+1:] || i > 0 && text == word[:i-1]+word[i:i+1]+word[i-1:i]+word[i+1:] {
			return true
		}
	}
	return text == word
}
