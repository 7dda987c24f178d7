package relay

import (
	"crypto/x509"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/relay/relay/internal/api"
	"github.com/relay/relay/relay/internal/settings"
)

// noteDates records when a setting works, whose certificates must all be valid. The warnings, the
// metrics and the summary all go by this.
func noteDates(at settings.Field, certificates ...*x509.Certificate) {
	period := settings.Period{From: certificates[0].NotBefore, Until: certificates[0].NotAfter}
	for _, c := range certificates[1:] {
		if c.NotBefore.After(period.From) {
			period.From = c.NotBefore
		}
		if c.NotAfter.Before(period.Until) {
			period.Until = c.NotAfter
		}
	}
	at.Lasts(period)
	if fault := faultOf(period, time.Now()); fault != "" {
		at.Warn("%s", fault)
	}
}

// faultOf is empty within the period.
func faultOf(period settings.Period, now time.Time) string {
	switch {
	case now.After(period.Until):
		return "expired on " + period.Until.Format(time.DateOnly)
	case now.Before(period.From):
		return "is not valid before " + period.From.Format(time.RFC3339)
	}
	return ""
}

func (p *plan) certificateExpiries() map[string]time.Time {
	expiries := map[string]time.Time{}
	for setting, period := range p.report.Periods {
		expiries[setting] = period.Until
	}
	return expiries
}

// The certificates of a list stand in for one another, as while one is replaced.
var placeInList = regexp.MustCompile(`\[\d+\]$`)

func (p *plan) invalidCertificates(now time.Time) (invalid []api.InvalidCertificate) {
	hasValid := map[string]bool{}
	for _, setting := range slices.Sorted(maps.Keys(p.report.Periods)) {
		if fault := faultOf(p.report.Periods[setting], now); fault != "" {
			invalid = append(invalid, api.InvalidCertificate{Setting: setting, Fault: fault})
		} else {
			hasValid[placeInList.ReplaceAllString(setting, "")] = true
		}
	}
	for i, one := range invalid {
		invalid[i].Replaced = hasValid[placeInList.ReplaceAllString(one.Setting, "")]
	}
	return invalid
}
