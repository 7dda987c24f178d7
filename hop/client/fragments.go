package client

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/relay/relay/internal/link"
)

// fragmentFiles keeps a payload that is being pulled in a file, where a later run finds it again.
type fragmentFiles struct {
	dir string
	// store is random, so that nobody else can foresee the file's name.
	store string
}

func (f *fragmentFiles) path(key string) string {
	sum := sha256.Sum256([]byte(f.store + key))
	return filepath.Join(f.dir, "relay-"+hex.EncodeToString(sum[:16])+".part")
}

func (f *fragmentFiles) Held(key string) (int64, error) {
	info, err := os.Stat(f.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Append writes over what is held from offset on, which a power cut may have left unsynced.
func (f *fragmentFiles) Append(_ context.Context, key string, offset int64, data []byte) (int64, error) {
	if held, err := f.Held(key); err != nil || held < offset {
		return held, err
	}
	file, err := os.OpenFile(f.path(key), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	_, err = file.WriteAt(data, offset)
	return offset + int64(len(data)), errors.Join(err, file.Sync(), file.Close())
}

func (f *fragmentFiles) Whole(_ context.Context, key string) (link.Payload, error) {
	size, err := f.Held(key)
	if err != nil || size == 0 {
		return link.Bytes(nil), err
	}
	return readPayload(filePayload{f.path(key), size})
}

func (f *fragmentFiles) Drop(_ context.Context, key string) error {
	if err := os.Remove(f.path(key)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// A filePayload opens its file for each read, so that it needs no closing.
type filePayload struct {
	path string
	size int64
}

func (p filePayload) Size() int64 { return p.size }

func (p filePayload) ReadAt(data []byte, offset int64) (int, error) {
	file, err := os.Open(p.path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return file.ReadAt(data, offset)
}
