export BUNDLE ?= charms/bundles/core.yaml
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
COMMIT ?= $(shell git rev-parse HEAD 2>/dev/null || echo unknown)
# Asking git once keeps a long build to one version.
VERSION := $(subst /,-,$(VERSION))
COMMIT := $(COMMIT)
PREFIX ?= /usr/local
# Only some shells expand a tilde there.
override PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))
RELEASE ?= dist/release
ARCHES ?= amd64 arm64
GOLANGCI_LINT_VERSION := 2.12.2
GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI_LINT_VERSION)
# How many cluster tests run at once. On two cores, a second one saves no time.
# Keep it at 1 for test-long, where several tests count the requests that fail under a fault.
JOBS ?= 1
SEED ?= 1
FUZZTIME ?= 10s
FUZZ ?= .
UNITS ?= 10,100,1000
# The programs from conda-forge that the long tests need, as NAME=VERSION.
TOOLS := postgresql=18.6 traefik=3.7.1 age=1.3.1 seaweedfs=4.18

# The payload is compiled with these same flags, so Go compiles the libraries
# that both use only once. They are arguments, which leaves GOFLAGS to its owner.
export CGO_ENABLED := 0
export GOGC ?= 400
tags := selinux,notest,grpcnotrace,no_btrfs,no_devmapper,no_zfs
flags := -trimpath -buildvcs=false -gcflags=all=-dwarf=false
# The driver keeps to the calls of Ceph 16, which later releases have too.
ceph_tags := $(tags),ceph,pacific,ceph_preview
ldflags := -s -w -X coven/shared/version.Version=$(VERSION) -X coven/shared/version.Commit=$(COMMIT)
go_build := go build $(flags) -tags $(tags) -ldflags '$(ldflags)'
ceph_build := CGO_ENABLED=1 go build $(flags) -tags $(ceph_tags) -ldflags '$(ldflags)'
# The programs that go with coven.
companions := ./cli/kubetest2-coven $(wildcard ./cli/coven-provider-qemu) ./master-agent ./worker-agent ./e2e-agent ./charms/ceph-dev/ceph-agent
host_arch = $(shell go env GOHOSTARCH)
# A release has upstream's tests. Their stand-in images are made only for the host's architecture.
release_parts = e2e $(if $(filter $(host_arch),$1),e2e-images)
release_payload = bin/coven payload build --arch $1 $(addprefix --with ,$(call release_parts,$1))
go_test := COVEN_OFFLINE=1 go test $(flags) -vet=off
cluster_test := PATH="$$PATH:$$PWD/scripts" $(go_test) -tags $(tags),cluster -exec as-root -count 1 -v
# tier runs the jobs that test/tiers.txt lists for a tier: $(call tier,NAME,JOBS,TIMEOUT OF EACH)
tier = scripts/cluster-tests $1 $2 env $(cluster_test) -timeout $3

# with_host checks and sets up the host, and makes a target with one sudo.
with_host := scripts/setup-host -- $(MAKE) --no-print-directory

.NOTPARALLEL:
.PHONY: up build ceph charms install uninstall dist test test-unit test-more test-long test-vm conformance simulate chaos bench bench-gossip fuzz templates lint vet docs clean \
	_coven _charm-programs _bill _parts _released _race _ceph _sshd _prometheus _suite _operators _tools _older-payload _foreign-payloads _up _test _test-more _test-long _test-vm _conformance _chaos _bench

up: ## deploy BUNDLE on local machines, and run the e2e action
	@$(with_host) _up

build: _coven ## put the programs in bin/
	$(go_build) -o bin/ $(companions)

ceph: ## put coven-ceph, the volume driver, in bin/; this installs Ceph's headers
	@scripts/setup-host --ceph
	$(ceph_build) -o bin/ ./shared/storage/coven-ceph

charms: _charm-programs ## put the Juju charms, the payload and bundles in dist/charms/
	payload=$$(bin/coven payload build) && bin/pack --payload "$$payload"

# Where sudo hides Go, it takes what "make build" made.
install: $(if $(shell command -v go),build $(if $(wildcard bin/coven-ceph),ceph)) ## put the programs, bundles and docs under DESTDIR and PREFIX
	@[ -e bin/coven ] || { echo 'Go is not on the PATH; run "make build" first, without sudo.' >&2; exit 1; }
	@[ ! -e bin/coven-ceph ] || [ "$$(bin/coven-ceph --version | cut -d' ' -f3)" = "$$(bin/coven --version | cut -d' ' -f3)" ] || \
		{ echo 'bin/coven-ceph is from another build; run "make build ceph" first, without sudo, or delete it.' >&2; exit 1; }
	scripts/install "$(DESTDIR)$(PREFIX)" $(addprefix bin/,coven $(notdir $(companions))) $(wildcard bin/coven-ceph)

uninstall: ## remove what install put there; models and the cache stay
	scripts/install --remove "$(DESTDIR)$(PREFIX)"

dist: _foreign-payloads _charm-programs _bill ## put a release for each of ARCHES in RELEASE
	rm -f '$(RELEASE)'/coven-*-linux-*.tar.* '$(RELEASE)'/coven-*-linux-*.cdx.json '$(RELEASE)'/coven-*-linux-*.licenses.txt '$(RELEASE)/SHA256SUMS'
	$(MAKE) --no-print-directory RELEASE='$(RELEASE)' VERSION='$(VERSION)' COMMIT='$(COMMIT)' $(addprefix _dist-,$(ARCHES))
	cd '$(RELEASE)' && LC_ALL=C sh -c 'sha256sum coven-* >SHA256SUMS' && cat SHA256SUMS
	@for arch in $(filter-out $(host_arch),$(ARCHES)); do [ -e dist/$$arch/bin/coven-ceph ] || \
		echo "coven-ceph is left out for $$arch: this host cannot link Ceph's libraries for it."; done

test: ## the unit tests, and those on real clusters
	@$(with_host) _test

# By default the race detector has each program sleep for a second as it exits.
test-unit: export GORACE ?= atexit_sleep_ms=0
test-unit: ## the unit tests and the simulation, with the race detector; this installs gcc
	@scripts/setup-host --cgo
	CGO_ENABLED=1 $(go_test) -race -tags $(tags) ./...

test-more: ## three masters, dumps, hosts over SSH, an upgrade, a restore, a renewal, the charms, a few of upstream's tests, and a release
	@$(with_host) _test-more

test-long: ## test-more, and then options, rollouts, upgrades, renewals and restores of larger clusters, faults, and the add-ons
	@$(with_host) _test-long

test-vm: ## a master and a worker in QEMU virtual machines, with Ceph's kernel clients and a reboot
	@$(with_host) _test-vm

conformance: ## all of upstream's conformance tests; the log and JUnit go to dist/conformance/
	@$(with_host) _conformance

simulate: STEPS ?= 10000
simulate: ## STEPS random faults and changes of a simulated model, from SEED
	$(go_test) -tags $(tags) -count 1 -v -timeout 0 ./master-agent/internal/simulation -args -steps $(STEPS) -seed $(SEED)

chaos: ## STEPS random faults and changes of a real cluster, from SEED
	@$(with_host) _chaos

bench: ## time Coven beside plain kubeadm, at 24 workers, and with 1,000 policies; BENCH has flags, such as -runs 1 -parts bare
	@$(with_host) _bench

fuzz: ## fuzz each decoder for FUZZTIME; FUZZ picks some, by folder or name
	COVEN_OFFLINE=1 scripts/fuzz '$(FUZZTIME)' '$(FUZZ)' $(flags) -tags $(tags)

bench-gossip: ## time gossip in pools of UNITS units on a simulated network, from SEED
	$(go_test) -tags $(tags) -exec 'env GOGC=100' -count 1 -v -timeout 60m ./test/bench/gossip -args -units $(UNITS) -seed $(SEED)

templates: ## copy the payload's templates to templates/upstream/, and check them against the lock
	go run $(flags) -tags $(tags) ./templates/sync

# The linter's cache holds the paths of files, and so does cgo's output in Go's cache. Shared
# with another checkout, they would send the linter to files that may be gone. So each checkout
# has its own cache, and compiles the driver with a flag of its own; -D changes nothing else.
lint: checkout = $(firstword $(shell pwd | cksum))
lint: export GOLANGCI_LINT_CACHE = $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/coven-tools/lint-$(checkout)
lint:
	GOFLAGS='$(flags)' $(GOLANGCI_LINT) run --build-tags $(tags),cluster ./...
	@scripts/setup-host --ceph
	CGO_ENABLED=1 GOFLAGS='$(flags) -gcflags=coven/shared/storage/...=-D=$(checkout)' $(GOLANGCI_LINT) run --build-tags $(ceph_tags) ./shared/storage/...

vet:
	go vet $(flags) -tags $(tags),cluster ./...
	@scripts/setup-host --ceph
	CGO_ENABLED=1 go vet $(flags) -tags $(ceph_tags) ./shared/storage/...

docs: ## write docs/reference.md from the catalog and the commands
	$(go_test) -tags $(tags) ./cli/command -run TestReference -update

clean:
	rm -rf bin dist templates/upstream

_coven:
	$(go_build) -o bin/coven ./cli

_charm-programs: build ceph
	$(go_build) -o bin/ ./charms/dispatch ./charms/pack

_bill:
	$(go_build) -o bin/ ./shared/sbom/bill

# The agents come after the payload, whose build shows progress and compiles most of them.
_parts: _coven
	bin/coven payload build --machine-image >/dev/null

_ceph: _coven ceph
	bin/coven payload build --ceph-packages >/dev/null

# The tests cannot download, so these fetch what their hosts and VMs are made of.
_sshd: _parts
	@scripts/setup-host --ssh
	go run $(flags) -tags $(tags) ./test/hosts/fetch

# test/refresh deploys a cluster with this commit, and cannot download what its payload needs.
_released:
	scripts/build-commit 32e1b3a

# TestThreeMasters links these agents itself. Compiling them here keeps that out of its time.
_race:
	@scripts/setup-host --cgo
	CGO_ENABLED=1 go build $(flags) -race -tags $(tags) ./master-agent ./worker-agent ./e2e-agent

_suite: _parts
	bin/coven payload build --with e2e,e2e-images >/dev/null

# The host's architecture takes the programs in bin/.
dist_bin = $(if $(filter $(host_arch),$*),bin,dist/$*/bin)
cross_cc = $(if $(filter arm64,$*),aarch64,x86_64)-linux-gnu-gcc

# A release's coven is linked with its payload's ID, which is the manifest's checksum.
_dist-%:
	$(if $(filter $(host_arch),$*),,$(MAKE) --no-print-directory _cross-$*)
	payload=$$($(call release_payload,$*)) && id=$$(sha256sum <"$$payload/manifest.json") && \
		bin/pack --arch $* --programs $(dist_bin) --payload "$$payload" --out dist/$*/charms >/dev/null && \
		GOARCH=$* $(go_build) -ldflags '$(ldflags) -X coven/shared/version.Payload='"$${id%% *}" -o dist/$*/coven ./cli
	scripts/archive '$(RELEASE)' '$(VERSION)' $* dist/$*/charms dist/$*/coven $(addprefix $(dist_bin)/,$(notdir $(companions))) $$(find $(dist_bin) -name coven-ceph)

# These come first, since they need the most of the host.
_foreign-payloads: _coven
	$(foreach arch,$(filter-out $(host_arch),$(ARCHES)),$(call release_payload,$(arch)) >/dev/null &&) true

_cross-%:
	GOARCH=$* $(go_build) -o $(dist_bin)/ $(companions) ./charms/dispatch
	rm -f $(dist_bin)/coven-ceph
	if echo 'int main(void) { return 0; }' | $(cross_cc) -x c -o dist/$*/probe - -lrados -lrbd -lcephfs 2>/dev/null; then \
		GOARCH=$* CC=$(cross_cc) $(ceph_build) -o $(dist_bin)/ ./shared/storage/coven-ceph; fi

_up: _parts build
	@scripts/up "$$BUNDLE"

_test: _parts _ceph build templates test-unit
	$(call tier,test,$(JOBS),20m)

_test-more: ARCHES = $(host_arch)
_test-more: RELEASE = dist/test-release
_test-more: _parts _sshd _suite _released _older-payload _race charms dist
	$(call tier,more,$(JOBS),25m)

_test-vm: _parts _ceph _sshd build
	@scripts/setup-host --qemu
	go run $(flags) -tags $(tags) ./test/hosts/fetch bin/coven-provider-qemu
	$(cluster_test) -timeout 2h ./test/vm

# Upgrades start from the other pinned version.
_older-payload: _coven
	bin/coven payload build --kubernetes 1.36 >/dev/null
	go run $(flags) -tags $(tags) ./templates/sync -kubernetes 1.36

_tools:
	scripts/conda-tool $(TOOLS) >/dev/null
	GOBIN="$${XDG_CACHE_HOME:-$$HOME/.cache}/coven-tools/miniflux/bin" go install $(flags) -ldflags '-s -w' miniflux.app/v2@v2.3.5

_operators:
	xargs go -C / mod download <test/extras/operators.txt

_prometheus:
	go run $(flags) -tags $(tags) ./test/monitoring/fetch

_test-long: _operators _parts _ceph _sshd _prometheus _tools _test-more
	$(call tier,long,$(JOBS),90m)

_conformance: _suite build
	$(cluster_test) -timeout 4h ./test/conformance -run TestConformance -args -output "$$PWD/dist/conformance"

_chaos: STEPS ?= 100
_chaos: _parts build
	$(cluster_test) -timeout 0 ./test/chaos -args -steps $(STEPS) -seed $(SEED)

_bench: _parts build
	COVEN_OFFLINE=1 go run $(flags) -tags $(tags) -exec scripts/as-root ./test/bench/deploy $(BENCH)
