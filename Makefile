SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help
.PHONY: help build run cluster test lint bench bench-peers bench-client bench-stampede bench-hot-keys
.PHONY: bench-cluster bench-endurance tune profile fuzz package
.PHONY: bench-hotzone bench-storage test-applications tools settings-doc commands-doc
.PHONY: simulate test-partitions
# Targets share .tools and cargo's lock, and a benchmark needs the machine to itself.
.NOTPARALLEL:

TARGET := $(or $(CARGO_TARGET_DIR),target)
RELEASE := $(TARGET)/release

# A variable on make's command line is a server setting: `make run MERGE_WINDOW_US=50` sets
# HEATSINK_MERGE_WINDOW_US. The server refuses a name that it does not know.
GIVEN := $(foreach name,$(.VARIABLES),$(if $(findstring command line,$(origin $(name))),$(name)))
SETTINGS := $(filter-out ARGS NODES ETCD_PORT CC CFLAGS CARGO% RUST% SIM_% HEATSINK_% %_BIN,$(GIVEN))
WITH_SETTINGS := $(foreach name,$(SETTINGS),HEATSINK_$(name)="$$$(name)")
# heatsink-bench gives these to its servers as flags, which would silently beat the variables.
flag = $(if $(filter $1,$(SETTINGS)),--$2 "$$$1")
BENCH_FLAGS := $(call flag,CORES,cores) $(call flag,ENGINE,engine) $(call flag,DIR,dir)

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-18s %s\n", $$1, $$2 }' Makefile
	@echo
	@echo 'Settings pass through: make run CORES=2 PORT=7000 ENGINE=memory MERGE_WINDOW_US=50'
	@echo 'ARGS="..." adds arguments to run, test and the bench targets.'

build: ## Build heatsink and heatsink-bench for release
	cargo build --locked --release

run: ## Build and start a server
	cargo build --locked --release --package heatsink
	$(WITH_SETTINGS) exec $(RELEASE)/heatsink serve $(ARGS)

cluster: ## Run etcd and three nodes from PORT (7001) on, until Ctrl-C; NODES=5 runs five
	cargo build --locked --release --package heatsink
	$(WITH_SETTINGS) exec scripts/cluster $(RELEASE)/heatsink $(ARGS)

test: ## Run all tests and loom models, installing the programs that they need
	@VALKEY_BIN=$${VALKEY_BIN:-$$(scripts/tool valkey)}; \
	REDIS_BIN=$${REDIS_BIN:-$$(scripts/tool redis)}; \
	PYTHON_BIN=$${PYTHON_BIN:-$$(scripts/tool python)}; \
	NODE_BIN=$${NODE_BIN:-$$(scripts/tool node)}; \
	ETCD_BIN=$${ETCD_BIN:-$$(scripts/tool etcd)}; \
	export VALKEY_BIN REDIS_BIN PYTHON_BIN NODE_BIN ETCD_BIN; \
	set -x; cargo test --locked --workspace --all-features --no-fail-fast $(ARGS)
	$(if $(ARGS),,scripts/loom heatsink-engine heatsink)

test-applications: ## Run every suite of real libraries and job queues, on 1 and 3 cores
	ALL_APPLICATIONS=1 $(MAKE) test ARGS='--test server applications::'

test-partitions: ## Cut real nodes off in network namespaces, which needs root
	PARTITIONS=1 $(MAKE) test ARGS='--test server cluster::faults::partitions -- --nocapture'

simulate: ## Simulate 100,000 clusters under faults; SIM_SEEDS=n for more, SIM_SEED=n traces one
	SIM_SEEDS=$${SIM_SEEDS:-100000} cargo test --locked --release --package heatsink --lib \
		cluster::simulation::every_seed -- --nocapture

lint: ## Check formatting, clippy, rustdoc, shell, Python and TypeScript
	cargo fmt --all --check
	rustfmt --edition 2024 --check fuzz/src/main.rs
	cargo clippy --locked --workspace --all-targets --all-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' cargo doc --locked --workspace --all-features --no-deps
	scripts/lint-scripts

bench: build ## Measure Heatsink on the standard workloads
	$(WITH_SETTINGS) $(RELEASE)/heatsink-bench suite $(BENCH_FLAGS) $(ARGS)

bench-peers: build ## Compare with Valkey, Redis and Kvrocks, installing them
	peers=$$(scripts/tool peers); \
	PATH="$$peers:$$PATH" $(WITH_SETTINGS) $(RELEASE)/heatsink-bench peers $(BENCH_FLAGS) $(ARGS)

bench-storage: build ## Measure data ten times memory against Kvrocks, and restarts
	peers=$$(scripts/tool peers); \
	PATH="$$peers:$$PATH" $(WITH_SETTINGS) $(RELEASE)/heatsink-bench storage $(call flag,DIR,dir) $(ARGS)

bench-client: build ## Compare heatsink-client with the redis crate on Valkey
	valkey=$$(scripts/tool valkey); \
	PATH="$$valkey:$$PATH" $(WITH_SETTINGS) $(RELEASE)/heatsink-bench client $(call flag,DIR,dir) $(ARGS)

bench-stampede: build ## Let a popular entry expire under many callers
	valkey=$$(scripts/tool valkey); \
	PATH="$$valkey:$$PATH" $(WITH_SETTINGS) $(RELEASE)/heatsink-bench stampede $(call flag,DIR,dir) $(ARGS)

bench-endurance: build ## Hold idle connections, overload the server, and soak it for 20 minutes
	$(WITH_SETTINGS) $(RELEASE)/heatsink-bench endurance $(call flag,DIR,dir) $(ARGS)

tune: build ## Sweep the merge window and cap, plot them, and recommend settings for this host
	$(WITH_SETTINGS) $(RELEASE)/heatsink-bench tune --plot $(TARGET)/tune.svg \
		$(call flag,CORES,cores) $(call flag,DIR,dir) $(ARGS)

profile: build ## Draw a flame graph of the server under load
	perf=$$(scripts/tool perf); \
	PATH="$$perf:$$PATH" $(WITH_SETTINGS) $(RELEASE)/heatsink-bench profile --out $(TARGET) $(BENCH_FLAGS) $(ARGS)

fuzz: ## Fuzz each reader of outside bytes for ten minutes; ARGS='60 resp' chooses
	scripts/fuzz $(ARGS)

package: ## Make a .deb and a tarball in target/dist
	cargo build --locked --release --package heatsink
	scripts/package $(RELEASE)/heatsink $(TARGET)/dist

bench-hotzone: build ## Send 90% of a cluster's reads to one key, and plot the load
	ETCD_BIN=$${ETCD_BIN:-$$(scripts/tool etcd)} $(WITH_SETTINGS) $(RELEASE)/heatsink-bench hotzone \
		--plots $(TARGET) $(call flag,ENGINE,engine) $(call flag,DIR,dir) $(ARGS)

bench-cluster: build ## Compare replicated writes with Valkey's, kill a node, and add one
	valkey=$$(scripts/tool valkey); \
	PATH="$$valkey:$$PATH" ETCD_BIN=$${ETCD_BIN:-$$(scripts/tool etcd)} $(WITH_SETTINGS) \
		$(RELEASE)/heatsink-bench cluster $(call flag,DIR,dir) $(ARGS)

bench-hot-keys: ## Measure what finding hot keys costs
	cargo bench --locked --package heatsink --bench hot_keys $(ARGS)

tools: ## Install the programs that tests need into .tools, unless they are on the PATH
	@for tool in valkey redis python node etcd; do scripts/tool $$tool; done

settings-doc: ## Rewrite the table in docs/settings.md from the declared settings
	UPDATE_DOCS=1 cargo test --locked --package heatsink --lib settings::manual

commands-doc: ## Rewrite the tables in docs/commands.md from the command table
	UPDATE_DOCS=1 cargo test --locked --package heatsink --lib commands::manual
