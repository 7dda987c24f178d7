// Package api is a node's HTTP interface: the partner listener and the admin listener.
// It only translates. The engine decides what is stored, and who may send or read what.
package api

import (
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/rs/zerolog"
)

const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
)

// NewServer returns a server with a limit on headers, and time-outs for clients that stall.
func NewServer(h http.Handler, logger zerolog.Logger) *http.Server {
	// Anyone who can connect can fail a handshake, and must not fill the log with that.
	sampled := logger.Sample(&zerolog.BurstSampler{Burst: 10, Period: time.Minute})
	return &http.Server{
		Handler:           h,
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		// This bounds the body of a request that is no exchange. An exchange sets its own deadlines.
		ReadTimeout: defaultPace.period,
		IdleTimeout: idleTimeout,
		ErrorLog:    log.New(serverLog{logger, sampled}, "", 0),
	}
}

// A serverLog takes what net/http has to say.
type serverLog struct{ all, sampled zerolog.Logger }

func (l serverLog) Write(line []byte) (int, error) {
	if text := strings.TrimSpace(string(line)); strings.Contains(text, "panic serving") {
		l.all.Error().Str("error", text).Msg("a handler panicked")
	} else {
		l.sampled.Warn().Str("error", text).Msg("a connection failed")
	}
	return len(line), nil
}
