version: "2"

run:
  timeout: 30m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - godox
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # Imports point one way: from programs to shared, and from both to templates.
    # The compiler keeps each agent's internal/ to that agent.
    depguard:
      rules:
        shared:
          files: ["${base-path}/shared/**"]
          list-mode: lax
          allow: [coven/shared/, coven/templates, coven/test/]
          deny: [{pkg: coven/, desc: shared imports no program}]
        templates:
          files: ["${base-path}/templates/**", "!${base-path}/templates/sync/**", "!$test"]
          list-mode: lax
          allow: [coven/templates]
          deny: [{pkg: coven/, desc: the add-ons' declarations import nothing else of Coven's}]
        sync:
          files: ["${base-path}/templates/sync/**"]
          list-mode: lax
          allow: [coven/shared/, coven/templates, coven/test/]
          deny: [{pkg: coven/, desc: sync imports no other program}]
        agents:
          files: ["${base-path}/*-agent/**"]
          list-mode: lax
          allow: [coven/shared/, coven/templates, coven/test/, coven/master-agent/, coven/worker-agent/, coven/e2e-agent/]
          deny: [{pkg: coven/, desc: an agent imports no front end}]
        charms:
          files: ["${base-path}/charms/**"]
          list-mode: lax
          allow: [coven/shared/, coven/templates, coven/test/, coven/charms]
          deny: [{pkg: coven/, desc: the charms import no other program}]
        cli:
          files: ["${base-path}/cli/**"]
          list-mode: lax
          allow: [coven/shared/, coven/templates, coven/test/, coven/cli/, coven/charms/bundles]
          deny: [{pkg: coven/, desc: the command imports no other program}]
        providers:
          files:
            - ${base-path}/cli/**
            - "!${base-path}/cli/provider/**"
            - "!${base-path}/cli/command/**"
            - "!${base-path}/cli/coven-provider-qemu/**"
          deny:
            - {pkg: coven/cli/provider/local, desc: &fleet operations reach machines through package fleet}
            - {pkg: coven/cli/provider/remote, desc: *fleet}
        product:
          files: [$all, "!$test", "!${base-path}/test/**"]
          deny: [{pkg: coven/test/, desc: only tests import test}]
        no-io:
          files:
            - ${base-path}/shared/access/**
            - ${base-path}/shared/catalog/**
            - ${base-path}/shared/format/**
            - ${base-path}/shared/health/**
            - ${base-path}/shared/ledger/**
            - ${base-path}/shared/netpol/*.go
            - ${base-path}/shared/pki/**
            - ${base-path}/shared/relation/**
            - ${base-path}/shared/spec/**
            - ${base-path}/shared/suggest/**
            - ${base-path}/shared/text/**
            - ${base-path}/templates/**
            - "!${base-path}/templates/sync/**"
            - "!$test"
          list-mode: lax
          allow: [coven/shared/access, coven/shared/catalog, coven/shared/format, coven/shared/health, coven/shared/ledger, coven/shared/pki, coven/shared/relation, coven/shared/spec, coven/shared/suggest, coven/shared/text, coven/templates]
          deny:
            - {pkg: coven/, desc: &pure this package does no I/O}
            - {pkg: golang.org/x/sys, desc: *pure}
            - {pkg: net$, desc: *pure}
            - {pkg: net/http, desc: *pure}
            - {pkg: os, desc: *pure}
            - {pkg: syscall, desc: *pure}
    errcheck:
      # What is printed to a terminal that has gone cannot be reported either.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Files that are written are closed, and checked, before the function ends.
      - linters: [errcheck]
        source: '^\s*defer [\w.]+\.Close\(\)$'

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
