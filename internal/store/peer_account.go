package store

import "strings"

// These marks part a peer's account from the names of its further counters. No peer's name holds them.
const senderMark, replyMark = "\x02", "\x03"

// SenderUsage returns the counter of all that the sender of a FlowAccount has in the whole account.
func SenderUsage(flowAccount string) Counter {
	whole, _, _ := strings.Cut(flowAccount, recipientMark)
	from := flowAccount[strings.LastIndex(flowAccount, recipientMark)+1:]
	return Usage(whole + senderMark + from)
}

// IDAccount returns the account that is charged for what is remembered of a record. That of a record
// from a peer names the sender too.
func (r *Record) IDAccount() string {
	first, last := strings.Index(r.Account, recipientMark), strings.LastIndex(r.Account, recipientMark)
	if first == last {
		return r.WholeAccount()
	}
	return r.Account[:first] + r.Account[last:]
}

// ReplyUsage returns the counter of what the node has made itself in the whole of a FlowAccount.
// That is replies, and the replays of an operator.
func ReplyUsage(flowAccount string) Counter {
	whole, _, _ := strings.Cut(flowAccount, recipientMark)
	return Usage(whole + replyMark)
}
