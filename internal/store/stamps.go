package store

// LastStamp is the stamp that this node last gave to a message.
const LastStamp Counter = "stamp"

// Forgotten is the highest stamp among the ids whose window has ended, of a sender or of one of its overrides.
func Forgotten(from, override string) Counter {
	return Counter("forgotten/" + from + "\x00" + override)
}
