package link

import "context"

// A request is authenticated by one configuration, and may come to act under the next. A reload removes credentials
// before it grants rights. So a credential that still stands after the rights were read was valid together with them.

type callerKey struct{}

// WithCaller returns the context of an authenticated request. check fails once a reload has removed the request's
// credential. It must not wait for anything, since the journal's writer calls it.
func WithCaller(ctx context.Context, check func() error) context.Context {
	return context.WithValue(ctx, callerKey{}, check)
}

// CheckCaller fails if ctx is that of a request whose credential has been removed.
func CheckCaller(ctx context.Context) error {
	if check, found := ctx.Value(callerKey{}).(func() error); found {
		return check()
	}
	return nil
}
