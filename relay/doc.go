// Package relay runs a Relay node inside a Go program, as the relay command does.
//
// A node puts a message on disk before it acknowledges it, forwards it once and in its group's
// order, and tells the sender what became of it.
//
// Fill in a [Config] or read one with [LoadConfig], and [Open] it. Messages come in through
// [Node.Send], through [Node.Handler] on a server of your own, or through the configured listeners
// after [Node.Listen]. [Node.Close] drains the node and stops it.
package relay
