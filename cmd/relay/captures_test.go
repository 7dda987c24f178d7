//go:build real

package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/relay/relay/internal/as4test"
)

func TestInspectExplainsEveryCapture(t *testing.T) {
	folder := as4test.Captures(t)
	// The signed user messages name a certificate that they do not carry.
	valid, _ := filepath.Glob(filepath.Join(folder, "valid", "*"))
	for _, path := range valid {
		if !strings.HasPrefix(filepath.Base(path), "user-signed-") {
			wantInspection(t, 0, []string{"Security"}, path)
		}
	}
	wantInspection(t, 0, []string{"296454 bytes", "rsa-sha384"},
		filepath.Join(folder, "valid", "user-signed-gzip-2parts.mime"), "--cert", filepath.Join(folder, "certs", "AccessPointB.cer"))
	invalid, _ := filepath.Glob(filepath.Join(folder, "invalid", "*"))
	for _, path := range invalid {
		wantInspection(t, exitFailure, []string{": EBMS:0"}, path)
	}
}
