# Extra arguments, as in: make test TESTFLAGS=-race, or make bench BENCHFLAGS='-run intake-64'.
TESTFLAGS ?=
RUNFLAGS ?=
KAFKAFLAGS ?=
BENCHFLAGS ?=
FAULTSFLAGS ?=
SIMFLAGS ?=
PLANTEDFLAGS ?=

# The simulator's long run: how many seeds, and the first.
SEEDS ?= 10000
FIRST ?= 1

# What make dist builds, under which version, and where it puts the archives. Each target takes minutes.
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
VERSION ?= $(shell git describe --tags --always --dirty)
DIST ?= dist
DISTFLAGS ?= -trimpath

GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
GOLANGCI_LINT_VERSION := 2.12.2
# Rules differ between versions of the linter, so name only a build of this one.
LINT ?= go run $(GOLANGCI_LINT)@v$(GOLANGCI_LINT_VERSION)

.PHONY: build dist run test lint kafka bench faults

build:
	CGO_ENABLED=0 go build -o bin/relay ./cmd/relay

dist:
	@TARGETS='$(TARGETS)' VERSION='$(VERSION)' DIST='$(DIST)' DISTFLAGS='$(DISTFLAGS)' deploy/dist

run: build
	bin/relay serve $(RUNFLAGS)

# The race detector would only slow these down: their nodes are processes of the command as it is
# shipped, or they do one thing at a time, on code that the tests of whole nodes run under it.
# They wait much, so they run beside the others.
UNRACED := internal/e2e deploy examples/van internal/compat internal/engine internal/salvage internal/sim/planted
unraced = CGO_ENABLED=0 go test $(1) -vet=off -count=1 -timeout=30m $(filter-out -race,$(TESTFLAGS))

# go test hides skips, so a test that lacks a program says so in $RELAY_TEST_SKIPS.
# A cached result would say nothing, hence -count=1.
test:
	@RELAY_TEST_SKIPS=$$(mktemp) && export RELAY_TEST_SKIPS && trap 'rm -f "$$RELAY_TEST_SKIPS"' EXIT; \
	status=0; \
	{ $(call unraced) -p=1 $(UNRACED:%=./%); first=$$?; \
	  $(call unraced,-C bench) ./... && exit $$first; } & beside=$$!; \
	go test -p=3 -vet=off -count=1 -timeout=30m $(TESTFLAGS) $$(go list ./... | grep -v $(UNRACED:%=-e '/%$$')) || status=1; \
	wait $$beside || status=1; \
	sort -u "$$RELAY_TEST_SKIPS" | awk -F '\t' '$$1 != reason { reason = $$1; print "\nSKIPPED, because " reason ":" } { print "    " $$2 }'; \
	exit $$status

# Without cgo, as the command is built, so that both use the same compiled packages.
lint: export CGO_ENABLED = 0
lint:
	go vet ./...
	go vet -C bench ./...
	$(LINT) run ./...
	cd bench && $(LINT) run ./...

kafka:
	@go run ./internal/kafkatest/serve $(KAFKAFLAGS)

bench:
	@go run -C bench . $(BENCHFLAGS)

faults:
	@go run ./internal/testkit/faults $(FAULTSFLAGS)

.PHONY: sim planted
sim:
	go test -v -count=1 -timeout=0 -run UnderFaults ./internal/sim -sim.first=$(FIRST) -sim.seeds=$(SEEDS) -sim.workers=$$(getconf _NPROCESSORS_ONLN) $(SIMFLAGS)

planted:
	@go run ./internal/sim/planted $(PLANTEDFLAGS)
