// Package hop defines what crosses from one node to the next: a message's envelope, its receipt,
// its outcome and the codes of all that can go wrong.
package hop
