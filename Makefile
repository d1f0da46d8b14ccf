# These need Rust, a C compiler, Python 3 with venv, Node and curl.

VENV := .venv
NODE_MODULES := clients/js/node_modules/.package-lock.json

.PHONY: test tools lint lint-rust lint-others bench dist check-install check-macos fuzz soak soak-schedules

test: $(NODE_MODULES) $(VENV)/test
	cargo build --workspace --all-targets --locked
	cargo test --workspace --locked
	npm --prefix clients/js test
	ln -sf ../../target/debug/lib_native.so python/veilram/_native.abi3.so
	$(VENV)/bin/pytest --quiet

# Needs a nightly toolchain and cargo-fuzz. Each target runs for so many seconds.
SECONDS := 600
fuzz: $(addprefix fuzz-,users_files settings stored messages)

fuzz-%:
	mkdir -p fuzz/corpus/$* && cargo +nightly fuzz run --sanitizer none $* fuzz/corpus/$* fuzz/seeds/$* \
		-- -max_total_time=$(SECONDS) -timeout=20 -print_final_stats=1

# Each layout runs so many. A failure names its seed, which VEILRAM_SEED replays.
soak-schedules:
	VEILRAM_SCHEDULES=45000 cargo test --release --locked -p veilram-vault --tests simulation::nothing_ack
	VEILRAM_SCHEDULES=5000 cargo test --release --locked -p veilram-vault --tests crash::nothing_ack

soak: soak-schedules
	cargo test --workspace --locked --bench soak

# Makes a wheel and an archive of the command in dist/. They need a C library as new as this machine's, and no Rust.
dist: $(VENV)/bin/pip
	rm -rf dist
	$(VENV)/bin/pip wheel --quiet --no-deps --wheel-dir dist .
	cargo build --release --locked
	python3 scripts/pack.py target/release/veilram dist

# Type-checks all but the mount. The dependencies' C is not compiled, since that would need Apple's tools.
MACOS := aarch64-apple-darwin
check-macos:
	rustup target add $(MACOS)
	CC_aarch64_apple_darwin=$(CURDIR)/scripts/no_cc.sh AR_aarch64_apple_darwin=$(CURDIR)/scripts/no_cc.sh SDKROOT=/ \
		cargo check --locked --keep-going --target $(MACOS) --workspace --exclude veilram-mount --exclude veilram-testkit

check-install: dist
	python3 scripts/check_install.py

$(NODE_MODULES): clients/js/package-lock.json
	npm --prefix clients/js ci
	touch $@

# The outside programs without which some tests are skipped. It needs micromamba and libacl1-dev.
# .ci/run lists the others, such as strace and Chromium, which come from the system.
tools: .tools/bin/fsx .tools/bin/weed

.tools/bin/fsx:
	CARGO_PROFILE_DEV_DEBUG=false cargo install --debug --root .tools --target-dir target/tools \
		pjdfstest@0.2.2 fsx@0.3.2

.tools/bin/weed:
	micromamba create --yes --quiet --prefix "$$PWD/.tools/seaweedfs" --channel conda-forge seaweedfs
	mkdir -p .tools/bin && ln -sf ../seaweedfs/bin/weed $@

lint: lint-rust lint-others

lint-rust:
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/src/*.rs
	python3 scripts/check_imports.py
	cargo clippy --workspace --all-targets --locked -- -D warnings
	for feature in vault library table mpc; do \
		cargo check --locked -p veilram --no-default-features --features $$feature || exit; done
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --locked

lint-others: $(VENV)/lint $(NODE_MODULES)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	npm --prefix clients/js run lint

# Rewrites docs/performance.md. Takes about 80 minutes, 30 GB under /var/tmp, 16 GiB of memory, fio, restic, time and root.
# ONLY="library socs" runs a part.
bench: $(VENV)/peers/ready .tools/bin/weed
	cargo build --release --locked --workspace --lib --bins --bench table --examples
	ln -sf ../../target/release/lib_native.so python/veilram/_native.abi3.so
	PYTHONPATH=python $(VENV)/peers/bin/python benches/all.py $(ONLY)

$(VENV)/bin/pip:
	python3 -m venv $(VENV)

$(VENV)/lint: Makefile | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet 'ruff==0.17.*' 'mypy==2.5.*'
	touch $@

$(VENV)/test: Makefile | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet 'pytest==9.*' 'fsspec==2026.9.*' numpy pandas openpyxl odfpy pyarrow
	touch $@

# The peers have an environment of their own, since SPU needs an old numpy.
$(VENV)/peers/ready: Makefile
	python3 -m venv $(VENV)/peers
	$(VENV)/peers/bin/pip install --quiet PyORAM==0.2.1 mpyc==0.11 numpy gmpy2 pandas spu==0.9.5
	touch $@
