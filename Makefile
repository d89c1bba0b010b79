# Cloud client libraries look for a metadata server by default. These keep them on loopback.
export GCE_METADATA_HOST := 127.0.0.1:1
export GCE_METADATA_IP := 127.0.0.1:1
export METADATA_SERVER_DETECTION := none
export NO_GCE_CHECK := true
export AWS_EC2_METADATA_DISABLED := true

SHELL := bash
.SHELLFLAGS := -eo pipefail -c

TOOLS := $(CURDIR)/.tools
LINT_VERSION := v2.15.0
LINT := $(TOOLS)/golangci-lint-$(LINT_VERSION)/golangci-lint
ROCKSDB_VERSION := 11.8.1
ROCKSDB := $(TOOLS)/rocksdb
CONDA := micromamba create -y -q --override-channels -c conda-forge -p
FUZZTIME ?= 30s
SOAKTIME ?= 10m
CRASH_EFFORT ?= 4
BENCHES ?= engine interfaces bigtable datastore colmeta import tasks scaling cluster overload proxy
FAULT_ROUNDS ?= 8
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

# The bench module links RocksDB once `make rocksdb` has installed it.
BENCH_TAGS = $(if $(wildcard $(ROCKSDB)/include/rocksdb/c.h),rocksdb)

.PHONY: dist test-release test test-clients race crash damage soak faults cluster lint cross fuzz bench bench-engine bench-colmeta stele rocksdb test-programs

# Some tests build the binary, whose changes the test cache does not see.
test:
	go test -count=1 ./...
	go -C bench test -count=1 -tags '$(BENCH_TAGS)' ./...

# Needs Node, Java, and the Google Cloud SDK with cbt and the Datastore emulator.
test-clients: $(TOOLS)/python-datastore
	npm install --prefix examples/node --no-package-lock --no-audit --no-fund --ignore-scripts
	go test -count=1 -v ./e2e -run TestClient -clients

race:
	go test -count=1 -race ./...

# Crashes and fails every I/O step of many workloads; `make test` tries a sample.
crash:
	go test ./lsm -count=1 -v -timeout 0 -run 'Test(Crash|Fault|FullDisk)Sweep' -lsm.thorough -lsm.effort=$(CRASH_EFFORT) | awk '\
		{ print } / points/ { points += $$2 } \
		END { print points + 0, "crash and fault points"; if (points < 100000) { print "too few: want 100000"; exit 1 } }'

# Damages every byte of a store in turn, and cuts power all through the tools.
damage:
	go test ./lsm/repair -count=1 -timeout 0 -stride 1

soak:
	go test ./lsm -count=1 -v -timeout 0 -run 'TestOverloadStaysBounded' -lsm.soak $(SOAKTIME)
	go test ./lsm -count=1 -v -run 'TestTheLargestBatch' -lsm.soak $(SOAKTIME)

# Strikes clusters with every fault in random order, from a new seed each time; `make test` tries each once.
faults: $(TOOLS)/etcd $(TOOLS)/seaweedfs
	go test ./e2e/cluster -count=1 -v -timeout 0 -parallel 2 -run TestFaultAfterFault -rounds $(FAULT_ROUNDS) $(FAULTFLAGS)
	go test ./internal/server -count=1 -run TestJobRunsOnceAMinute -minutes

# Runs etcd, SeaweedFS and three servers on loopback until Ctrl-C.
cluster: stele $(TOOLS)/etcd $(TOOLS)/seaweedfs
	@go build -o $(TOOLS)/clusterdemo ./internal/cluster/demo
	@$(TOOLS)/clusterdemo -stele $(TOOLS)/stele $(CLUSTERFLAGS)

lint: $(LINT)
	@unformatted=$$(gofmt -l .); [ -z "$$unformatted" ] || { echo "needs gofmt: $$unformatted"; exit 1; }
	go vet ./...
	go -C bench vet -tags '$(BENCH_TAGS)' ./...
	$(LINT) run ./...
	cd bench && $(LINT) run --build-tags '$(BENCH_TAGS)' ./...

cross:
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 go build ./...
	CGO_ENABLED=0 GOOS=linux GOARCH=arm64 go build ./...

# The go command fuzzes one target at a time.
fuzz:
	grep -rEo --include='*_test.go' --exclude-dir=.tools '^func Fuzz\w+' . | sed -E 's|/[^/]+:func | |' | while read -r package target; do \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x $$package; \
	done

# One report in Markdown. A part that fails is named in it, and the others still run.
bench:
	@for part in $(BENCHES); do \
		printf '\n## %s\n\n' $$part; \
		$(MAKE) --no-print-directory -s bench-$$part || { echo "**$$part failed.**"; failed=1; }; \
	done; [ -z "$$failed" ]

bench-engine:
	@go -C bench build -tags '$(BENCH_TAGS)' -o $(TOOLS)/enginebench ./engine
	@$(TOOLS)/enginebench $(BENCHFLAGS)

# The other parts of BENCHES.
bench-%: stele
	@go -C bench build -o $(TOOLS)/$*bench ./$*
	@$(TOOLS)/$*bench -stele $(TOOLS)/stele $(BENCHFLAGS)

bench-cluster: $(TOOLS)/etcd $(TOOLS)/seaweedfs

bench-scaling: $(TOOLS)/worker

.PHONY: $(TOOLS)/worker
$(TOOLS)/worker:
	@go build -o $@ ./examples/worker

# iceberg-go is a module apart, because it takes minutes to compile.
bench-colmeta: stele $(TOOLS)/duckdb
	@go -C bench/colmeta/iceberg build -o $(TOOLS)/icebergbench .
	@go -C bench build -o $(TOOLS)/colmetabench ./colmeta
	@$(TOOLS)/colmetabench -stele $(TOOLS)/stele -iceberg $(TOOLS)/icebergbench -duckdb $(TOOLS)/duckdb/bin/duckdb $(BENCHFLAGS)

stele:
	@go build -o $(TOOLS)/stele ./cmd/stele

dist:
	packaging/dist dist $(PLATFORMS)

test-release:
	packaging/check

rocksdb:
	$(CONDA) $(ROCKSDB) rocksdb=$(ROCKSDB_VERSION)

# The tests that check against these programs skip without them.
test-programs: $(TOOLS)/duckdb $(TOOLS)/seaweedfs $(TOOLS)/etcd

$(TOOLS)/duckdb:
	$(CONDA) $@ duckdb-cli=1.5.1

$(TOOLS)/seaweedfs:
	$(CONDA) $@ seaweedfs=4.18

$(TOOLS)/etcd:
	$(CONDA) $@ etcd=3.4.16

$(TOOLS)/python-datastore:
	$(CONDA) $@ google-cloud-datastore=2.23.0

$(LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
