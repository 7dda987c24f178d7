package relay

import (
	"strings"
	"testing"
)

func TestListThatWouldNotLimitAsWrittenIsRefusedByName(t *testing.T) {
	spell := spelledOut(t)
	partner := func(keys string) string {
		return "GATEWAY parties: {a: {as4: {id: a, certificate: CERT, " + keys + "}}}"
	}
	for text, key := range map[string]string{
		partner("services: []"):    "parties.a.as4.services",
		partner("actions: "):       "parties.a.as4.actions",
		partner("actions: ['!x']"): "parties.a.as4.actions",
		partner("encrypt_for: []"): "parties.a.as4.encrypt_for",
		"KAFKA sources: [{kafka: {topic: t}, from: a, to: {header: h}, may_send_to: []}]": "sources[0].may_send_to",
		"KAFKA sources: [{kafka: {topic: t}, from: a, to: b, may_send_to: []}]":           "sources[0].may_send_to",
	} {
		if _, got := loadText(t, spell.Replace(text)); !strings.Contains(got, ": "+key+": ") || strings.Contains(got, "\n") {
			t.Errorf("%s\ngave %q, want one problem with %s", text, got, key)
		}
	}
}

func TestSourceCannotTakeThePlaceOfAnAS4Pull(t *testing.T) {
	const text = "GATEWAY KAFKA parties: {a: {as4: {id: a, certificate: CERT, url: 'https://a', pull: [c]}}}\n" +
		"sources: [{name: 'as4:a', kafka: {topic: t}, from: a, to: a}]"
	if _, got := loadText(t, spelledOut(t).Replace(text)); !strings.Contains(got, ": sources[0].name: ") {
		t.Errorf("gave %q", got)
	}
}
