version: "2"

run:
  allow-parallel-runners: true
  build-tags: [real, soak] # the later tiers of tests

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - misspell
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
    - zerologlint

  settings:
    # Imports run one way:
    # cmd -> relay -> transports and engine -> link, journal, ordering -> hop.
    # A name that ends in $ is one package; any other is a prefix.
    depguard:
      rules:
        hop:
          list-mode: lax
          files: ["${config-path}/hop/*.go", "!$test"]
          deny:
            - pkg: github.com/relay/relay
              desc: hop is the bottom layer
        hop-client:
          list-mode: lax
          files: ["${config-path}/hop/client/**", "${config-path}/internal/channel/**", "!$test"]
          allow:
            - github.com/relay/relay/hop$
            - github.com/relay/relay/internal/channel$
            - github.com/relay/relay/internal/link$
            - github.com/relay/relay/internal/wake$
          deny:
            - pkg: github.com/relay/relay
              desc: the hop protocol works without a node
        above-hop:
          list-mode: lax
          files:
            - "${config-path}/ordering/**"
            - "${config-path}/internal/link/**"
            - "!$test"
          allow:
            - github.com/relay/relay/hop$
          deny:
            - pkg: github.com/relay/relay
              desc: ordering and link stand on hop alone
        ordering:
          list-mode: lax
          files: ["${config-path}/ordering/**", "!$test"]
          deny:
            - { pkg: os$, desc: ordering decides without I/O }
            - { pkg: net, desc: ordering decides without I/O }
        journal:
          list-mode: lax
          files: ["${config-path}/journal/**", "!$test"]
          allow:
            - github.com/relay/relay/hop$
            - github.com/relay/relay/ordering$
            - github.com/relay/relay/internal/datadir$
            - github.com/relay/relay/internal/host$
            - github.com/relay/relay/internal/store$
          deny:
            - pkg: github.com/relay/relay
              desc: the journal knows nothing of the engine or the transports
        engine:
          list-mode: lax
          files: ["${config-path}/internal/engine/**", "${config-path}/internal/store/**", "!$test"]
          allow:
            - github.com/relay/relay/hop$
            - github.com/relay/relay/ordering$
            - github.com/relay/relay/journal$
            - github.com/relay/relay/internal/host$
            - github.com/relay/relay/internal/link$
            - github.com/relay/relay/internal/memory$
            - github.com/relay/relay/internal/pattern$
            - github.com/relay/relay/internal/store$
            - github.com/relay/relay/internal/wake$
          deny:
            - pkg: github.com/relay/relay
              desc: the engine reaches a transport only through the contracts in internal/link
            - pkg: github.com/twmb/franz-go
              desc: the engine knows no transport
        internal:
          list-mode: lax
          files:
            - "${config-path}/internal/**"
            - "!${config-path}/internal/{*test,testkit,sim}/**"
            - "!$test"
          deny:
            - pkg: github.com/relay/relay/relay$
              desc: relay joins the internal packages, and none of them knows it
        pebble:
          list-mode: lax
          files:
            - $all
            - "!${config-path}/journal/**"
            - "!${config-path}/internal/{host,*test,testkit,sim}/**"
            - "!$test"
          deny:
            - pkg: github.com/cockroachdb/pebble
              desc: only the journal knows Pebble
        shipped:
          list-mode: lax
          files:
            - $all
            - "!${config-path}/{bench,examples}/**"
            - "!${config-path}/internal/{*test,testkit,sim}/**"
            - "!$test"
          deny:
            - { pkg: testing, desc: test support is never linked into relay }
            - { pkg: github.com/twmb/franz-go/pkg/kfake, desc: test support is never linked into relay }
            - { pkg: github.com/relay/relay/internal/testkit, desc: test support is never linked into relay }
            - { pkg: github.com/relay/relay/internal/kafkatest, desc: test support is never linked into relay }
            - { pkg: github.com/relay/relay/internal/as4test, desc: test support is never linked into relay }
            - { pkg: github.com/relay/relay/internal/enginetest, desc: test support is never linked into relay }
    gocritic:
      disabled-checks: [ifElseChain]
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{ allow-types-before: "*testing.T,testing.TB" }]
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disable-stuttering-check]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: superfluous-else
        - name: var-naming
    staticcheck:
      # ST1005 would forbid an error that begins with a name, such as Kafka. The others are revive's.
      checks: [all, -ST1000, -ST1003, -ST1005, -ST1016, -ST1020, -ST1021, -ST1022, -QF1008]

  exclusions:
    presets:
      - std-error-handling
    rules:
      # A reader ends with io.EOF itself; one that is wrapped means that something was cut off.
      - { linters: [errorlint], source: '[=!]= io\.EOF' }

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/relay/relay
