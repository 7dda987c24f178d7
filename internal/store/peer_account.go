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

// ReplyUsage returns the counter of what the node has made itself in the whole of a FlowAccount.
// That is replies, and the replays of an operator.
func ReplyUsage(flowAccount string) Counter {
	whole, _, _ := strings.Cut(flowAccount, recipientMark)
	return Usage(whole + replyMark)
}
