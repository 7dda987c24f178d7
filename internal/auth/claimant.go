package auth

// A Claimant is a request whose body says who makes it. It counts as a stranger's until it has proved that.
type Claimant interface {
	// Hold says how many bytes are kept for the request, and reports whether there is room for them.
	Hold(bytes int64) bool
	// Proved counts the request as a party's from now on, or fails if the party has no room for it.
	// While it is answered, confirm is asked whether its credential still stands.
	Proved(party string, confirm func() error) error
}
