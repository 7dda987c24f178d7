package main

import (
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/spf13/cobra"
)

func TestHangUpLetsACommandTidyUp(t *testing.T) {
	if signal.Ignored(syscall.SIGHUP) {
		t.Skip("the tests run under nohup")
	}
	command := new(cobra.Command)
	command.SetContext(t.Context())
	defer interruptible(command)()
	succeed(t, syscall.Kill(os.Getpid(), syscall.SIGHUP))
	<-command.Context().Done()
}
