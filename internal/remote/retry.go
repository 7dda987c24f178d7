package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/relay/relay/hop"
)

const (
	maxProblem = 64 << 10
	firstPause = 100 * time.Millisecond
	maxPause   = 5 * time.Second
)

// A passing error may be gone at the next attempt.
type passing struct {
	error
	after time.Duration
}

func (p passing) Unwrap() error { return p.error }

// Retryable reports whether the same request may succeed later. It may also have taken effect.
func Retryable(err error) bool { return errors.As(err, new(passing)) }

func refusalOf(response *http.Response) error {
	var problem struct {
		hop.Error
		Retryable bool `json:"retryable"`
	}
	var err error = &problem.Error
	if json.NewDecoder(io.LimitReader(response.Body, maxProblem)).Decode(&problem) != nil || problem.Code == "" {
		status := response.StatusCode
		err = fmt.Errorf("the answer is %d %s, and not a node's; check the URL, and whether it needs https", status, http.StatusText(status))
		problem.Retryable = status == http.StatusTooManyRequests || status >= http.StatusBadGateway && status <= http.StatusGatewayTimeout
	}
	if !problem.Retryable {
		return err
	}
	seconds, _ := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 16)
	return passing{err, time.Duration(seconds) * time.Second}
}

// Retry repeats attempt while its error is Retryable, until patience has passed since the first
// failure. It tells warn of that first failure. The attempt must be harmless to repeat.
func Retry(ctx context.Context, patience time.Duration, warn func(error), attempt func() error) error {
	var deadline time.Time
	for pause := firstPause; ; pause = min(2*pause, maxPause) {
		err := attempt()
		cause, ok := errors.AsType[passing](err)
		if !ok || patience <= 0 || ctx.Err() != nil {
			return err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(patience)
			warn(err)
		}
		left := time.Until(deadline)
		if left <= 0 {
			return err
		}
		select {
		case <-time.After(min(max(pause, cause.after), left)):
		case <-ctx.Done():
			return err
		}
	}
}
