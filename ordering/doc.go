// Package ordering decides about duplicates, sequence numbers and held groups. It does no I/O and
// reads no clock: a caller passes in the state that it stored and the time, acts on the decision,
// and stores the new state in the same write.
package ordering
