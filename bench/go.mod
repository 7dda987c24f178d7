module github.com/relay/relay/bench

go 1.26.0

replace github.com/relay/relay => ../

require (
	github.com/relay/relay v0.0.0
	golang.org/x/sync v0.25.0
)
