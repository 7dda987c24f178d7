package main

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version may be set with -ldflags '-X main.version=v1.2.3'. Otherwise it is what Go stamped on the build.
var version string

type build struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func thisBuild() build {
	b := build{Version: version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = setting.Value
			}
		}
	}
	b.Version = cmp.Or(b.Version, "(devel)")
	return b
}

func versionCommand() *cobra.Command {
	var f format
	command := &cobra.Command{
		Use:     "version",
		Short:   "Print this program's version",
		Example: "  relay version\n  relay version --json",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			b := thisBuild()
			return f.print(command, b, "relay %s, %s, %s", b.Version, b.Go, b.Platform)
		},
	}
	f.register(command, "it as JSON, with its commit")
	return command
}
