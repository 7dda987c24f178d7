package hop_test

import (
	"fmt"

	"github.com/relay/relay/hop"
)

// An error's code says whether the same request can succeed later, however the error was wrapped.
func ExampleCodeOf() {
	nowhere := hop.Envelope{ID: "invoice-4711", From: "acme"}
	full := fmt.Errorf("sending: %w", hop.Errorf(hop.QuotaExceeded, "acme has 4 GiB unsettled"))

	for _, err := range []error{nowhere.Validate(), full} {
		code := hop.CodeOf(err)
		fmt.Println(code, code.Retryable())
	}
	// Output:
	// InvalidEnvelope false
	// QuotaExceeded true
}
