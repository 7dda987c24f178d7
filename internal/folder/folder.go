// Package folder puts files into a folder whole, durably and once, while another program takes them out.
//
// A file is written and synced in a hidden folder, given a mark there, and then renamed into place. The
// rename is the one step that both shows the file and records that it was shown: a mark without its
// staged file says so, whatever has become of the file since. A mark stays until the caller knows
// that the file will not be offered again.
package folder

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"
	"time"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/host"
)

const (
	workName     = ".relay"
	stagedSuffix = ".part"
	markSuffix   = ".mark"
	// keptFor is far longer than any lease, within which an unacknowledged message is offered again.
	keptFor      = 7 * 24 * time.Hour
	maxNamesakes = 100
)

// A Folder has one writer at a time.
type Folder struct {
	host.Host
	dir, work string
	lock      io.Closer
}

// Open creates the folder if its parent exists, on the host of ctx.
func Open(ctx context.Context, dir string) (_ *Folder, err error) {
	f := &Folder{Host: host.From(ctx), dir: dir}
	f.work = f.Disk.PathJoin(dir, workName)
	if _, err := f.Disk.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		parent := f.Disk.PathDir(f.Disk.PathDir(f.work))
		if _, err := f.Disk.Stat(parent); err != nil {
			return nil, err
		}
		if err := errors.Join(f.Disk.MkdirAll(dir, 0o777), f.SyncDir(parent)); err != nil {
			return nil, err
		}
	}
	if err := f.Disk.MkdirAll(f.work, 0o777); err != nil {
		return nil, err
	}
	if err := f.SyncDir(dir); err != nil {
		return nil, err
	}
	if f.lock, err = f.Disk.Lock(f.Disk.PathJoin(f.work, "lock")); err != nil {
		return nil, fmt.Errorf("%s cannot be locked; is another pull writing to it? (%w)", dir, err)
	}
	return f, nil
}

// Close lets the next writer in.
func (f *Folder) Close() error { return f.lock.Close() }

// A File is one to be put into the folder.
type File struct {
	// Key is the same each time that this file is offered, and for no other.
	Key string
	// Name must be a plain file name, as from the function Name.
	Name   string
	Size   int64
	Digest hop.Digest
	// Write gives its bytes. It is not called for a file that was staged or placed before.
	Write func(io.Writer) error

	// Path is set by Place once the file is durably there. Again says that an earlier Place had put it there.
	Path  string
	Again bool
}

func (f *Folder) workPath(file *File, suffix string) string {
	return f.Disk.PathJoin(f.work, fmt.Sprintf("%x%s", sha256.Sum256([]byte(file.Key)), suffix))
}

// Place puts files into the folder in their order, and returns once they would survive a power cut.
// If one cannot be had, those before it are still placed, so that the next attempt gets further.
func (f *Folder) Place(files []*File) error {
	var stageErr error
	for i, file := range files {
		if stageErr = f.stage(file); stageErr != nil {
			files = files[:i]
			break
		}
	}
	if err := f.publish(files); err != nil {
		return err
	}
	return stageErr
}

func (f *Folder) stage(file *File) error {
	if marked, err := f.exists(f.workPath(file, markSuffix)); marked || err != nil {
		return err
	}
	staged := f.workPath(file, stagedSuffix)
	out, err := f.Disk.Create(staged, "")
	if err != nil {
		return err
	}
	checked := &checker{out: out, hash: sha256.New(), left: file.Size}
	if err = file.Write(checked); err == nil && (checked.left != 0 || hop.Digest(checked.hash.Sum(nil)) != file.Digest) {
		err = errMismatch
	}
	if err == nil {
		err = out.Sync()
	}
	if err = errors.Join(err, out.Close()); err != nil {
		_ = f.Disk.Remove(staged) // without a mark it counts for nothing
		return fmt.Errorf("%s: %w", file.Name, err)
	}
	return nil
}

func (f *Folder) publish(files []*File) error {
	// A mark that outlived its staged file in a power cut would pass for a file that was placed.
	if err := f.SyncDir(f.work); err != nil {
		return err
	}
	for _, file := range files {
		mark, err := f.Disk.OpenReadWrite(f.workPath(file, markSuffix), "")
		if err != nil {
			return err
		}
		if err := mark.Close(); err != nil {
			return err
		}
	}
	if err := f.SyncDir(f.work); err != nil {
		return err
	}
	paths := make([]string, len(files))
	for i, file := range files {
		var err error
		if paths[i], err = f.show(file); err != nil {
			return err
		}
	}
	// The new names come first: were only the old ones' removal durable, the files would be lost.
	for _, dir := range []string{f.dir, f.work} {
		if err := f.SyncDir(dir); err != nil {
			return err
		}
	}
	for i, file := range files {
		file.Path = paths[i]
	}
	return nil
}

// show renames a staged file to the first of its names that holds nothing else.
func (f *Folder) show(file *File) (string, error) {
	staged := f.workPath(file, stagedSuffix)
	waiting, err := f.exists(staged)
	if err != nil {
		return "", err
	}
	name, extension := file.Name, path.Ext(file.Name)
	for n := 2; n <= maxNamesakes; n++ {
		target := f.Disk.PathJoin(f.dir, name)
		taken, err := f.exists(target)
		if err != nil {
			return "", err
		}
		if !taken || f.holds(target, file) {
			if file.Again = taken || !waiting; !waiting {
				return target, nil
			}
			return target, f.Disk.Rename(staged, target)
		}
		name = fmt.Sprintf("%s_%d%s", strings.TrimSuffix(file.Name, extension), n, extension)
	}
	return "", fmt.Errorf("%s and %d names like it are taken by other files", file.Name, maxNamesakes-2)
}

func (f *Folder) holds(target string, file *File) bool {
	if info, err := f.Disk.Stat(target); err != nil || info.IsDir() || info.Mode()&fs.ModeNamedPipe != 0 || info.Size() != file.Size {
		return false
	}
	in, err := f.Disk.Open(target)
	if err != nil {
		return false
	}
	defer in.Close()
	hash := sha256.New()
	_, err = io.CopyN(hash, in, file.Size)
	return err == nil && hop.Digest(hash.Sum(nil)) == file.Digest
}

// Forget drops the marks of files that will not be offered again.
func (f *Folder) Forget(files []*File) {
	for _, file := range files {
		_ = f.Disk.Remove(f.workPath(file, markSuffix)) // Sweep takes what is left
	}
}

// Sweep drops what crashes left long ago. The caller has seen that nothing more is on offer.
func (f *Folder) Sweep() error {
	names, err := f.Disk.List(f.work)
	if err != nil {
		return err
	}
	for _, name := range names {
		key, isWork := strings.CutSuffix(name, markSuffix)
		if !isWork {
			key, isWork = strings.CutSuffix(name, stagedSuffix)
		}
		if info, err := f.Disk.Stat(f.Disk.PathJoin(f.work, name)); !isWork || err != nil || f.Now().Sub(info.ModTime()) < keptFor {
			continue
		}
		// The mark goes first, for the same reason that it came last.
		for _, suffix := range []string{markSuffix, stagedSuffix} {
			if err := f.Disk.Remove(f.Disk.PathJoin(f.work, key+suffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
			if err := f.SyncDir(f.work); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f *Folder) exists(path string) (bool, error) {
	_, err := f.Disk.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}
