package datadir

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/relay/relay/internal/host"
)

// A trial is the temporary copy on which a journal is verified. It holds payloads, and stays if its
// process is killed. So its name tells whose it is, and whoever next holds that directory's Lock removes it.
var trialName = regexp.MustCompile(`^verify-[A-Z2-7]{26}$`)

// trialPrefix tells the trials of one data directory from those of others in the same scratch directory.
func trialPrefix(dir string) string {
	if absolute, err := filepath.Abs(dir); err == nil {
		dir = absolute
	}
	sum := sha256.Sum256([]byte(dir))
	return "verify-" + base32.StdEncoding.EncodeToString(sum[:])[:10]
}

// NewTrial returns a path under scratch for a trial of dir.
func NewTrial(disk host.Disk, dir, scratch string) string {
	return disk.PathJoin(scratch, trialPrefix(dir)+rand.Text()[:16])
}

// RemoveTrials removes the trials of dir that lie under scratch, which may be dir. The caller holds dir's Lock.
func RemoveTrials(disk host.Disk, dir, scratch string) (err error) {
	names, _ := disk.List(scratch) // it may not exist yet
	for _, name := range names {
		if trialName.MatchString(name) && (scratch == dir || strings.HasPrefix(name, trialPrefix(dir))) {
			err = errors.Join(err, disk.RemoveAll(disk.PathJoin(scratch, name)))
		}
	}
	return err
}
