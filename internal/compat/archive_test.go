package compat

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// An archive is what a release left behind, by file name. Each node's disk is a folder.
type archive map[string][]byte

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func unzip(t *testing.T, name string) archive {
	z, err := zip.OpenReader(name)
	must(t, err)
	defer z.Close()
	a := archive{}
	for _, file := range z.File {
		r, err := file.Open()
		must(t, err)
		a[file.Name], err = io.ReadAll(r)
		must(t, err)
	}
	return a
}

func (a archive) zip(t *testing.T) []byte {
	var packed bytes.Buffer
	z := zip.NewWriter(&packed)
	for _, name := range slices.Sorted(maps.Keys(a)) {
		w, err := z.Create(name)
		must(t, err)
		_, err = w.Write(a[name])
		must(t, err)
	}
	must(t, z.Close())
	return packed.Bytes()
}

func put[T any](t *testing.T, a archive, name string, value T) {
	var err error
	a[name], err = json.MarshalIndent(value, "", " ")
	must(t, err)
}

func get[T any](t *testing.T, a archive, name string) (value T) {
	must(t, json.Unmarshal(a[name], &value))
	return value
}

func (a archive) putDisk(t *testing.T, node string, disk vfs.FS, name string) {
	info, err := disk.Stat(name)
	must(t, err)
	if !info.IsDir() {
		file, err := disk.Open(name)
		must(t, err)
		defer file.Close()
		a[node+name], err = io.ReadAll(file)
		must(t, err)
		return
	}
	entries, err := disk.List(name)
	must(t, err)
	for _, entry := range entries {
		a.putDisk(t, node, disk, path.Join(name, entry))
	}
}

func (a archive) disk(t *testing.T, node string) *vfs.MemFS {
	disk := vfs.NewCrashableMem()
	for name, content := range a {
		if name, own := strings.CutPrefix(name, node+"/"); own {
			must(t, disk.MkdirAll("/"+path.Dir(name), 0o700))
			file, err := disk.Create("/"+name, vfs.WriteCategoryUnspecified)
			must(t, err)
			_, err = file.Write(slices.Clone(content))
			must(t, err)
			must(t, file.Close())
		}
	}
	return disk
}

// includes reports whether one JSON value says all that another does. Objects may have gained keys.
func includes(now, then any) bool {
	switch then := then.(type) {
	case map[string]any:
		now, ok := now.(map[string]any)
		for key, value := range then {
			// A node begins to judge as soon as it starts.
			ok = ok && (key == "unjudged" || includes(now[key], value))
		}
		return ok
	case []any:
		now, ok := now.([]any)
		return ok && slices.EqualFunc(now, then, includes)
	}
	return reflect.DeepEqual(now, then)
}
