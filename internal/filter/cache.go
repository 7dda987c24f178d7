package filter

import (
	"strings"
	"sync"
	"sync/atomic"

	"cel.dev/cel-go/common/ast"

	"github.com/relay/relay/internal/link"
)

// A compiled filter takes from 10 KB to a few MB, and a node may have 10,000. So only those that
// were used lately stay compiled, and the others are compiled again when they are next run.
var programs = cache{room: 32 << 20}

// CompileCached is Compile for a filter that is kept. All such filters take bounded memory together.
// A run that has to compile its filter again adds that to the candidate's cost.
func CompileCached(text string) (link.Filter, error) { return programs.compile(text) }

type cache struct {
	mu   sync.Mutex
	room int
	// line holds the compiled ones, the next to be looked at first.
	line []*cached
}

type cached struct {
	text string
	size int
	// compiling lets one run compile it for all that wait.
	compiling sync.Mutex
	program   atomic.Pointer[link.Filter]
	// used says that it has run since it last joined the line.
	used atomic.Bool
}

// bytesPerUnit turns a filter's size into about the cost of compiling it.
const bytesPerUnit = 8

func (c *cache) compile(text string) (link.Filter, error) {
	program, err := Compile(text)
	if err != nil {
		return nil, err
	}
	f := &cached{text: text, size: sizeOf(text)}
	c.keep(f, program)
	return func(candidate *link.Candidate) (bool, error) {
		program, err := c.programOf(f, candidate)
		if err != nil {
			return false, err
		}
		return program(candidate)
	}, nil
}

func (c *cache) programOf(f *cached, payer *link.Candidate) (link.Filter, error) {
	f.used.Store(true)
	if program := f.program.Load(); program != nil {
		return *program, nil
	}
	payer.Cost += f.size / bytesPerUnit
	f.compiling.Lock()
	defer f.compiling.Unlock()
	if program := f.program.Load(); program != nil {
		return *program, nil
	}
	program, err := Compile(f.text)
	if err == nil {
		c.keep(f, program)
	}
	return program, err
}

// keep makes room for a program. One that has been used goes to the back of the line instead of being dropped.
func (c *cache) keep(f *cached, program link.Filter) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for spared := len(c.line); c.room < f.size && len(c.line) > 0; spared-- {
		first := c.line[0]
		c.line = c.line[1:]
		if spared > 0 && first.used.Swap(false) {
			c.line = append(c.line, first)
			continue
		}
		first.program.Store(nil)
		c.room += first.size
	}
	f.program.Store(&program)
	c.line = append(c.line, f)
	c.room -= f.size
}

// sizeOf is about the most memory that a valid filter takes once it is compiled.
func sizeOf(text string) int {
	const least, perCharacter, perPatternUnit = 10 << 10, 100, 64
	size := least + perCharacter*len(text)
	if env, err := environment(); err == nil && strings.Contains(text, "matches") {
		tree, _ := env.Parse(text)
		t := newTamer(tree.NativeRep())
		t.visit(ast.NavigateAST(t.tree), 0)
		size += perPatternUnit * int(t.patterns)
	}
	return size
}
