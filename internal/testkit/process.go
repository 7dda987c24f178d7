package testkit

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"
)

// A Process is a running child. On Linux it cannot outlive its parent, even one
// that is killed. Signalling a process that has ended does nothing.
type Process struct {
	cmd      *exec.Cmd
	logPath  string
	logStart int64
	exited   chan struct{}
	err      error
}

// StartProcess starts cmd and appends its output to the file logPath, which
// may already hold that of an earlier run. A Stdout that cmd has set is kept.
func StartProcess(cmd *exec.Cmd, logPath string) (*Process, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p := &Process{cmd: cmd, logPath: logPath, exited: make(chan struct{})}
	if p.logStart, err = log.Seek(0, io.SeekEnd); err != nil {
		return nil, err
	}
	cmd.Stderr = log
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	cmd.SysProcAttr = diesWithParent()

	started := make(chan error)
	go func() {
		// Linux takes the starting thread for the parent, so it must live as long as the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Running reports whether the process has not ended yet.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait waits for the process to end, and returns nil if its exit status is 0.
func (p *Process) Wait() error {
	<-p.exited
	if p.err != nil {
		return p.failure(p.err)
	}
	return nil
}

// Signal sends sig to the process.
func (p *Process) Signal(sig os.Signal) { _ = p.cmd.Process.Signal(sig) }

// Pause freezes the process, with its connections left open, until Resume.
func (p *Process) Pause() { p.Signal(syscall.SIGSTOP) }

// Resume wakes a paused process.
func (p *Process) Resume() { p.Signal(syscall.SIGCONT) }

// Kill ends the process with SIGKILL, and waits until it is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Stop sends SIGTERM, and SIGKILL once grace has passed. It returns what Wait does.
func (p *Process) Stop(grace time.Duration) error {
	p.Signal(syscall.SIGTERM)
	p.Resume()
	select {
	case <-p.exited:
		return p.Wait()
	case <-time.After(grace):
		p.Kill()
		return p.failure(fmt.Errorf("still running %v after SIGTERM", grace))
	}
}

// AwaitOutput returns the first whole line of this run's output that contains text.
func (p *Process) AwaitOutput(ctx context.Context, text string) (string, error) {
	for {
		running := p.Running()
		for line := range bytes.Lines(p.output()) {
			if bytes.Contains(line, []byte(text)) && bytes.HasSuffix(line, []byte("\n")) {
				return strings.TrimSpace(string(line)), nil
			}
		}
		if !running {
			return "", p.failure(fmt.Errorf("ended (%v) before it printed %q", p.cmd.ProcessState, text))
		}
		select {
		case <-ctx.Done():
			return "", p.failure(fmt.Errorf("has not printed %q: %w", text, context.Cause(ctx)))
		case <-p.exited:
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// Tail returns the last lines of this run's output.
func (p *Process) Tail() string {
	const most = 40
	lines := strings.Split(strings.TrimSpace(string(p.output())), "\n")
	return strings.Join(lines[max(0, len(lines)-most):], "\n")
}

func (p *Process) output() []byte {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return []byte(err.Error())
	}
	return log[min(p.logStart, int64(len(log))):]
}

func (p *Process) failure(err error) error {
	return fmt.Errorf("%s: %w; its output ends:\n%s", filepath.Base(p.cmd.Path), err, p.Tail())
}

// Run runs cmd to its end as a Process. An error quotes the end of its output.
func Run(cmd *exec.Cmd) error {
	log, err := os.CreateTemp("", "relay-test-*.log")
	if err != nil {
		return err
	}
	defer os.Remove(log.Name())
	log.Close()
	p, err := StartProcess(cmd, log.Name())
	if err != nil {
		return err
	}
	return p.Wait()
}
