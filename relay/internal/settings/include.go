package settings

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const includeKey = "include"

func (d decoder) include(node *yaml.Node, into reflect.Value) {
	if d.file != d.main {
		d.fail(node, includeKey, "an included file cannot include others")
		return
	}
	var patterns []string
	d.decode(node, includeKey, reflect.ValueOf(&patterns).Elem(), false)
	main, _ := os.Stat(d.main)
	read := map[string]bool{filepath.Clean(d.main): true}
	var searches []search
	for _, pattern := range patterns {
		s, err := glob(filepath.Dir(d.main), pattern)
		if err != nil {
			d.fail(node, includeKey, "%v", err)
		}
		for _, path := range s.matches {
			read[filepath.Clean(path)] = true
			if info, err := os.Stat(path); err != nil || !os.SameFile(info, main) {
				d.read(path, into)
			}
		}
		searches = append(searches, s)
	}
	for _, s := range searches {
		s.others = slices.DeleteFunc(s.others, func(path string) bool { return read[filepath.Clean(path)] })
		// Of two patterns for one folder, such as *.yaml and *.yml, one may well match nothing.
		folderIsRead := slices.ContainsFunc(searches, func(other search) bool { return other.folder == s.folder && len(other.matches) > 0 })
		if doubt := s.doubt(folderIsRead); doubt != "" {
			d.Warnings = append(d.Warnings, Problem{Path: includeKey, Value: quote(s.pattern), Text: doubt})
		}
	}
}

// A search is what one pattern of include has found.
type search struct {
	pattern, folder string
	folderIsMissing bool
	// matches are in order of name. others are the rest of the folder's files.
	matches, others []string
}

// glob finds the files that pattern names. Wildcards count only in its last element,
// and pass over hidden files, such as an editor's. A folder that is missing holds nothing; one that
// cannot be read is an error, since parties would vanish with it.
func glob(dir, pattern string) (search, error) {
	if pattern == "" {
		return search{}, nil
	}
	if strings.ContainsAny(filepath.Dir(pattern), "*?") {
		return search{}, fmt.Errorf("%q has a wildcard in a folder's name; only the file's name may have one", pattern)
	}
	folder, name := filepath.Split(resolve(dir, pattern))
	if !strings.ContainsAny(name, "*?[") {
		return search{matches: []string{folder + name}}, nil
	}
	entries, err := os.ReadDir(filepath.Clean(folder))
	if err != nil && !os.IsNotExist(err) {
		return search{}, err
	}
	s := search{pattern: pattern, folder: filepath.Clean(folder), folderIsMissing: err != nil}
	for _, entry := range entries {
		matched, err := filepath.Match(name, entry.Name())
		switch {
		case err != nil:
			return search{}, fmt.Errorf("%q: %w", pattern, err)
		case entry.IsDir() || strings.HasPrefix(entry.Name(), "."):
		case matched:
			s.matches = append(s.matches, folder+entry.Name())
		default:
			s.others = append(s.others, folder+entry.Name())
		}
	}
	return s, nil
}

// doubt says why the pattern looks mistyped, or is empty.
func (s search) doubt(folderIsRead bool) string {
	if s.folderIsMissing {
		return "matches no file, since its folder does not exist"
	}
	if !folderIsRead && len(s.others) > 0 {
		return fmt.Sprintf("matches no file, though its folder holds %s", quote(filepath.Base(s.others[0])))
	}
	for _, path := range s.others {
		name, ending := filepath.Base(path), filepath.Ext(path)
		fitsButForItsEnding, _ := filepath.Match(filepath.Base(s.pattern), strings.TrimSuffix(name, ending)+filepath.Ext(s.pattern))
		if fitsButForItsEnding && slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(ending)) {
			return fmt.Sprintf("passes over %s, which has another ending", quote(name))
		}
	}
	return ""
}
