// Package compat tests what every later release owes this one: its public Go names and configuration
// keys, its data directories, and what it sent to peers and to Kafka.
//
// The files in testdata were written by releases. Add to them, and never write one again.
package compat
