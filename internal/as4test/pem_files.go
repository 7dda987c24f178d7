package as4test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/relay/relay/internal/as4/wssec"
)

// PEMFiles are the paths of a pair's certificate and key.
type PEMFiles struct{ Cert, Key string }

// WriteFiles puts a pair in a directory, under names that are its own.
func WriteFiles(dir string, pair *wssec.KeyPair) (PEMFiles, error) {
	stem := filepath.Join(dir, fmt.Sprintf("%.6x", sha256.Sum256(pair.Certificate.Raw)))
	files := PEMFiles{stem + ".crt", stem + ".key"}
	return files, errors.Join(os.WriteFile(files.Cert, CertificatePEM(pair), 0o600), os.WriteFile(files.Key, KeyPEM(pair), 0o600))
}

// Files is WriteFiles for a test.
func Files(t testing.TB, pair *wssec.KeyPair) PEMFiles {
	t.Helper()
	files, err := WriteFiles(t.TempDir(), pair)
	if err != nil {
		t.Fatal(err)
	}
	return files
}
