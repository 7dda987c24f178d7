package api

import (
	"net/http"

	"github.com/relay/relay/internal/engine"
)

// A Summary is the engine's, with what only the configuration shows.
type Summary struct {
	engine.Summary
	InvalidCertificates []InvalidCertificate `json:"invalid_certificates,omitempty"`
}

// An InvalidCertificate is one that is in force, and outside its dates.
type InvalidCertificate struct {
	// Setting names it, and Fault goes on from there, as in "expired on 2030-01-31".
	Setting string `json:"setting"`
	Fault   string `json:"fault"`
	// Replaced says that another in its list is valid, so that nothing fails for it.
	Replaced bool `json:"replaced,omitempty"`
}

func (a *admin) summary(x *exchange) error {
	ofEngine, err := a.engine.Summary()
	summary := Summary{Summary: ofEngine}
	if a.invalidCertificates != nil {
		summary.InvalidCertificates = a.invalidCertificates(summary.Time)
	}
	return answerWith(x, http.StatusOK, summary, err)
}
