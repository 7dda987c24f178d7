// Package hop defines what crosses from one node to the next: a message's envelope, its receipt,
// its outcome and the codes of all that can go wrong.
//
// Package hop/client lets a program speak the hop protocol to a node, without being one.
package hop
