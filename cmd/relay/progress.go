package main

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	// A transfer that ends within the first interval shows no bar.
	progressInterval = 200 * time.Millisecond
	progressCells    = 20
)

// A progress is a bar for the bytes that are written to it. It shows only on a terminal.
type progress struct {
	mutex       sync.Mutex
	terminal    io.Writer
	label       string
	done, total int64
	began, due  time.Time
	width       int
}

// newProgress takes a total of 0 or less for one that is not known.
func newProgress(stderr io.Writer, label string, total int64) *progress {
	p := &progress{label: inert(label), total: total, began: time.Now(), due: time.Now().Add(progressInterval)}
	if isTerminal(stderr) {
		p.terminal = stderr
	}
	return p
}

func (p *progress) Write(data []byte) (int, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.done += int64(len(data))
	if now := time.Now(); p.terminal != nil && !now.Before(p.due) {
		p.due = now.Add(progressInterval)
		line := fmt.Sprintf("%.24s ", p.label)
		if p.total > 0 {
			percent := int(min(100*p.done/p.total, 100))
			line += fmt.Sprintf("[%-*s] %3d%% ", progressCells, strings.Repeat("=", percent*progressCells/100), percent)
		}
		rate := float64(p.done) / now.Sub(p.began).Seconds()
		line += fmt.Sprintf("%s, %s/s", humanize.IBytes(uint64(p.done)), humanize.IBytes(uint64(rate)))
		p.width = max(p.width, len([]rune(line)))
		fmt.Fprintf(p.terminal, "\r%-*s", p.width, line)
	}
	return len(data), nil
}

// end wipes the bar. An HTTP client may read on after a refusal, so later writes show nothing.
func (p *progress) end() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.terminal != nil && p.width > 0 {
		fmt.Fprintf(p.terminal, "\r%*s\r", p.width, "")
	}
	p.terminal = nil
}
