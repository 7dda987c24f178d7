package relay

import (
	"path/filepath"
	"slices"

	"github.com/rs/zerolog"

	"github.com/relay/relay/relay/internal/settings"
)

// LoadConfig reads a YAML or JSON file and those that it includes, applies the edits, and checks
// the result as Validate does. Edits are for what overrides the file, such as flags.
//
// ${NAME} is taken from the file relay.env beside path, or else from the environment.
// Relative paths, the default of Data among them, are relative to the file that holds them. The
// error has one line for each problem, with its file and line, and shows no secret.
func LoadConfig(path string, edits ...func(*Config)) (Config, error) {
	var config Config
	document := settings.Load(path, &config)
	if document.Unreadable {
		return Config{}, settings.Join(document.Problems)
	}
	if config.Data == "" {
		config.Data = filepath.Join(filepath.Dir(path), defaultData)
	}
	config.file = &configFile{path, edits, document.Warnings, document.Variables}
	ofFile := config.report().Problems
	remaining := ofFile
	if len(edits) > 0 {
		for _, edit := range edits {
			edit(&config)
		}
		remaining = config.report().Problems
	}

	zeros := refuseZeros(document.Zeros)
	ofFile, remaining = slices.Concat(ofFile, zeros), slices.Concat(remaining, zeros)
	problems := document.Problems
	for _, problem := range remaining {
		located, news := document.Locate(problem)
		if !slices.Contains(ofFile, problem) {
			located.At = settings.Position{} // an edit caused it, so no line is to blame
		}
		if news {
			problems = append(problems, located)
		}
	}
	if len(problems) > 0 {
		return Config{}, settings.Join(problems)
	}
	return config, nil
}

// A configFile is how to load a configuration again.
type configFile struct {
	path  string
	edits []func(*Config)
	// warnings are about the files, which the Config alone does not show.
	warnings  []settings.Problem
	variables settings.Variables
}

// Validate reports all that would keep Open from using c, one problem a line. It reads the
// certificates that c names, but touches neither the data directory nor the network.
func (c Config) Validate() error { return settings.Join(c.report().Problems) }

// Warnings lists the settings that work but are unwise. Open logs them.
func (c Config) Warnings() []string {
	var warnings []string
	for _, warning := range c.report().Warnings {
		warnings = append(warnings, warning.String())
	}
	return warnings
}

func (c Config) report() settings.Report { return newPlan(c, zerolog.Nop()).report }
