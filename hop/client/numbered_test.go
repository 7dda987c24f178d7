package client_test

import (
	"strconv"
	"testing"
)

// sendNumbered sends each text under the number that it spells, or else without one.
func (s *site) sendNumbered(texts ...string) {
	for _, text := range texts {
		var headers []string
		if _, err := strconv.Atoi(text); err == nil {
			headers = []string{"Relay-Sequence", text}
		}
		s.acme.Send("erp", text, text, headers...)
	}
}

func TestProgramGetsNumberedMessagesInSequence(t *testing.T) {
	runSite(t, "", func(_ *testing.T, s *site) {
		// The node does not yet know that its peer is a program.
		s.sendNumbered("1", "plain", "3", "2", "4", "7")
		c := s.open()
		s.pullAll(c)
		s.expect("the program", s.books.invoices, []string{"1", "plain", "2", "3", "4"})

		s.node.Restart()
		s.sendNumbered("6", "5", "after", "8")
		s.pullAll(c)
		s.expect("the program", s.books.invoices[5:], []string{"5", "6", "7", "after", "8"})
	})
}
