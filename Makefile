# Extra arguments, as in: make test TESTFLAGS='-v -run Mailbox', or make bench BENCHFLAGS='-run intake-64'.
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

TYPESCRIPT_VERSION := 7.1.2

# The command is shipped without cgo. All else is built the same way, so that no package is compiled twice.
# Only the race detector needs it.
export CGO_ENABLED = $(if $(filter -race,$(TESTFLAGS)),1,0)

.PHONY: build dist run lint typecheck kafka bench
.PHONY: test test-real test-race soak test-harness test-volume test-race-all faults sim planted

build:
	go build -o bin/relay ./cmd/relay

dist:
	@TARGETS='$(TARGETS)' VERSION='$(VERSION)' DIST='$(DIST)' DISTFLAGS='$(DISTFLAGS)' deploy/dist

run: build
	bin/relay serve $(RUNFLAGS)

# docs/testing.md says which tier to run when. Lint does the work of go vet.
test:
	go test -vet=off $(TESTFLAGS) ./...

# These tests wait much, so more of them run at once than there are cores.
test-real:
	go run ./internal/testkit/tier real -vet=off -p=3 -parallel=4 $(TESTFLAGS)

# With cgo on, the tag pebblegozstd keeps Pebble from compiling a zstd in C, which is not shipped.
test-race test-race-all: export CGO_ENABLED = 1

# Only make soak races these. They start no goroutines of their own, or repeat at length what others cover.
UNRACED := compat convert deploy extract filter planted salvage sim van xmltree
# One thread for each package takes a third less work, and the detector goes by order, not by overlap.
test-race:
	GORACE=atexit_sleep_ms=0 go test -race -tags=pebblegozstd -vet=off -short -cpu=1 $(TESTFLAGS) $$(go list ./... | grep -v $(UNRACED:%=-e '/%$$'))

# One part after another, even under make -j, since each takes the whole machine.
soak:
	$(MAKE) -j1 --keep-going test-harness test-volume planted faults test-race-all sim

test-harness:
	go run ./internal/testkit/tier soak -vet=off $(TESTFLAGS)
	go test -C bench -vet=off -count=1 $(TESTFLAGS) ./...

test-volume:
	go test -v -vet=off -count=1 -timeout=30m -parallel=1 -tags=real $(TESTFLAGS) ./internal/e2e -e2e.full

test-race-all:
	go test -race -tags=pebblegozstd -vet=off -count=1 -timeout=30m $(TESTFLAGS) ./...
	go run ./internal/testkit/tier real -race -tags=pebblegozstd,real -vet=off $(TESTFLAGS)

lint:
	$(LINT) run ./...
	cd bench && $(LINT) run ./...

typecheck:
	npx --yes --package=typescript@$(TYPESCRIPT_VERSION) tsc -p internal/console/jsconfig.json

kafka:
	@go run ./internal/kafkatest/serve $(KAFKAFLAGS)

bench:
	@go run -C bench . $(BENCHFLAGS)

faults:
	@go run ./internal/testkit/faults $(FAULTSFLAGS)

sim:
	go test -v -count=1 -timeout=0 -run UnderFaults ./internal/sim -sim.first=$(FIRST) -sim.seeds=$(SEEDS) -sim.workers=$$(getconf _NPROCESSORS_ONLN) $(SIMFLAGS)

planted:
	@go run ./internal/sim/planted $(PLANTEDFLAGS)
