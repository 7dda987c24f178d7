package main

import (
	"encoding/json"
	"fmt"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"strings"
)

// trialVariable names the bug that is on trial, so that one build serves for all.
const trialVariable = "RELAY_PLANTED"

// plant returns the files under root that the bugs change or add, by their paths.
func plant(root string) (map[string]string, error) {
	files := map[string]string{}
	for _, b := range bugs {
		for _, e := range b.edits {
			path := filepath.Join(root, e.file)
			if files[path] == "" {
				source, err := os.ReadFile(path)
				if err != nil {
					return nil, err
				}
				files[path] = string(source)
			}
			if count := strings.Count(files[path], e.old); count != 1 {
				return nil, fmt.Errorf("%s: %s has %q %d times, not once", b.name, e.file, e.old, count)
			}
			guarded := strings.ReplaceAll(e.new, "PLANTED", fmt.Sprintf("(bugOnTrial == %q)", b.name))
			files[path] = strings.Replace(files[path], e.old, guarded, 1) + "\n" + e.declarations + "\n"
			parsed, err := parser.ParseFile(token.NewFileSet(), path, files[path], 0)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", b.name, err)
			}
			files[filepath.Join(filepath.Dir(path), "planted.go")] =
				fmt.Sprintf("package %s\nimport \"os\"\nvar bugOnTrial = os.Getenv(%q)\n", parsed.Name, trialVariable)
		}
	}
	return files, nil
}

// writeOverlay puts the planted files in scratch, and returns the file for go's -overlay flag.
func writeOverlay(root, scratch string) (string, error) {
	files, err := plant(root)
	if err != nil {
		return "", err
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, source := range files {
		overlay.Replace[path] = filepath.Join(scratch, fmt.Sprint(len(overlay.Replace), ".go"))
		if err := os.WriteFile(overlay.Replace[path], []byte(source), 0o600); err != nil {
			return "", err
		}
	}
	list, _ := json.Marshal(overlay) // text cannot fail
	path := filepath.Join(scratch, "overlay.json")
	return path, os.WriteFile(path, list, 0o600)
}
