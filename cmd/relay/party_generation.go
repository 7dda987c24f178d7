package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/relay/relay/internal/textfile"
)

// A party can be removed and another added under its name before the node has seen either. So remove
// leaves a hidden file with the party's generation, and add gives the next party a higher one.

func (f *partyFlags) generationFile(name string) string {
	return filepath.Join(f.dir, "."+fileStem(name)+".generation")
}

func (f *partyFlags) noteRemoved(command *cobra.Command, name string, generation int) error {
	path := f.generationFile(name)
	if err := os.Remove(path); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return createAll(command, newFile{path, strconv.Itoa(generation) + "\n", 0o644})
}

func (f *partyFlags) nextGeneration(name string) (int, error) {
	text, err := textfile.Read(f.generationFile(name))
	if errors.Is(err, os.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	removed, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return 0, fmt.Errorf("%s should hold a number, the generation of the last party of that name", f.generationFile(name))
	}
	return removed + 1, nil
}
