package testkit

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const (
	// Module is the import path of the project.
	Module = "github.com/relay/relay"
	// Command is the import path of the relay command.
	Command = Module + "/cmd/relay"
)

// TierTags are the build tags of the tests that make test leaves out.
var TierTags = []string{"real", "soak"}

// Root returns the project's top folder, also for a caller in the benchmark's own module.
var Root = sync.OnceValues(func() (string, error) {
	return goIn(context.Background(), "", "list", "-m", "-f={{.Dir}}", Module)
})

// Go runs the go command in Root and returns what it printed. It turns cgo off, as the
// relay command is built, so that no package is compiled a second time.
func Go(ctx context.Context, args ...string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	return goIn(ctx, root, args...)
}

func goIn(ctx context.Context, dir string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0")
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}

// A Package is what go list says of one of the project's packages. Its files are named from Dir.
type Package struct {
	ImportPath, Dir                                string
	GoFiles, EmbedFiles, TestGoFiles, XTestGoFiles []string
	Module                                         struct{ Dir, GoMod string }
}

// Packages returns those of the project's packages that go list names when it is given args.
// Tests find source code through it and not by its path, so that files can be moved and renamed.
//
// go test repeats a cached result unless a file that the test itself looked at has changed, and it
// cannot see what a child process reads. So Packages also looks at every file that the packages are made of.
func Packages(ctx context.Context, args ...string) ([]Package, error) {
	const fields = "-json=ImportPath,Dir,GoFiles,EmbedFiles,TestGoFiles,XTestGoFiles,Module"
	list, err := Go(ctx, append([]string{"list", fields}, args...)...)
	if err != nil {
		return nil, err
	}
	var packages []Package
	for decoder := json.NewDecoder(strings.NewReader(list)); decoder.More(); {
		var p Package
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		if !strings.HasPrefix(p.ImportPath, Module+"/") {
			continue
		}
		// A folder's own time changes when it gains or loses a file or a package.
		for _, path := range slices.Concat([]string{p.Dir, p.Module.Dir, p.Module.GoMod}, p.paths(p.GoFiles), p.paths(p.EmbedFiles)) {
			// Only the look matters. It fails for a file that an overlay adds, as the benchmark's profiler is added.
			_, _ = os.Stat(path)
		}
		packages = append(packages, p)
	}
	return packages, nil
}

// TestFiles returns the paths of the package's tests.
func (p Package) TestFiles() []string { return p.paths(slices.Concat(p.TestGoFiles, p.XTestGoFiles)) }

func (p Package) paths(names []string) (paths []string) {
	for _, name := range names {
		paths = append(paths, filepath.Join(p.Dir, name))
	}
	return paths
}

// Sources holds the text of Go files by their absolute paths.
type Sources map[string]string

// Shipped returns the project's Go files that go into the relay command.
func Shipped(ctx context.Context) (Sources, error) {
	packages, err := Packages(ctx, "-deps", Command)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, p := range packages {
		paths = append(paths, p.paths(p.GoFiles)...)
	}
	return readSources(paths)
}

// Tests returns the project's test files of every tier.
func Tests(ctx context.Context) (Sources, error) {
	packages, err := Packages(ctx, "-tags="+strings.Join(TierTags, ","), Module+"/...")
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, p := range packages {
		paths = append(paths, p.TestFiles()...)
	}
	return readSources(paths)
}

func readSources(paths []string) (Sources, error) {
	sources := Sources{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		sources[path] = string(text)
	}
	return sources, nil
}
