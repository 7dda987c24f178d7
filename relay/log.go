package relay

import (
	"cmp"
	"io"
	"os"
	"strings"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/rs/zerolog"

	"github.com/relay/relay/relay/internal/settings"
)

func (l Log) check(at settings.Field) {
	at.Key("level").OneOf(l.Level, "debug", "info", "warn", "error", "off")
	at.Key("format").OneOf(l.Format, "auto", "json", "text")
}

func (l Log) logger(node string) zerolog.Logger {
	level, err := zerolog.ParseLevel(cmp.Or(l.Level, "info"))
	if err != nil { // "off", or a value that check refuses
		return zerolog.Nop()
	}
	var output io.Writer = os.Stderr
	if l.Output != nil {
		output = l.Output
	}
	file, isFile := output.(*os.File)
	terminal := isFile && isatty.IsTerminal(file.Fd())
	if format := strings.ToLower(l.Format); format == "text" || format != "json" && terminal {
		plain := !terminal || os.Getenv("NO_COLOR") != ""
		output = zerolog.ConsoleWriter{Out: output, NoColor: plain, TimeFormat: time.DateTime}
	}
	// The time is set by a hook, because zerolog's own precision is a global that belongs to the program.
	stamp := zerolog.HookFunc(func(e *zerolog.Event, _ zerolog.Level, _ string) {
		e.Str(zerolog.TimestampFieldName, time.Now().UTC().Format("2006-01-02T15:04:05.000Z"))
	})
	return zerolog.New(zerolog.SyncWriter(output)).Level(level).Hook(stamp).With().Str("node", node).Logger()
}
