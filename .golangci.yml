version: "2"

run:
  timeout: 30m

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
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
