# These need Rust, a C compiler, Python 3 with venv, Node and curl.

VENV := .venv
NODE_MODULES := clients/js/node_modules/.package-lock.json

.PHONY: test tools lint bench check-install

test: $(NODE_MODULES) $(VENV)/test
	cargo build --workspace --all-targets --locked
	cargo test --workspace --locked
	npm --prefix clients/js test
	ln -sf ../../target/debug/lib_native.so python/veilram/_native.abi3.so
	$(VENV)/bin/pytest --quiet

check-install:
	python3 scripts/check_install.py

$(NODE_MODULES): clients/js/package-lock.json
	npm --prefix clients/js ci
	touch $@

# The outside programs without which some tests are skipped. It needs micromamba and libacl1-dev.
tools: .tools/bin/fsx .tools/bin/weed

.tools/bin/fsx:
	cargo install --debug --root .tools pjdfstest@0.2.2 fsx@0.3.2

.tools/bin/weed:
	micromamba create --yes --quiet --prefix "$$PWD/.tools/seaweedfs" --channel conda-forge seaweedfs
	mkdir -p .tools/bin && ln -sf ../seaweedfs/bin/weed $@

lint: $(VENV)/lint $(NODE_MODULES)
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps --locked
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	npm --prefix clients/js run lint

# The figures of docs/performance.md. Takes an hour, 30 GB under /var/tmp, fio and root.
bench: $(VENV)/bench .tools/bin/weed
	cargo build --release --locked
	$(VENV)/bin/python benches/pyoram_peer.py
	target/release/veilram bench vault --entries 655360 --entry-size 4KiB --ram 64MiB \
		--accesses 1310720 --batch 64
	$(VENV)/bin/python benches/files.py
	target/release/veilram bench vault --entries 65536 --entry-size 4KiB --ram 16MiB \
		--accesses 131072 --batch 64 --rtt 0ms
	target/release/veilram bench vault --entries 65536 --entry-size 4KiB --accesses 200 --rtt 50ms
	target/release/veilram bench vault --entries 1024,4096,65536 --entry-size 4KiB \
		--accesses 10000 --rtt 50ms --clients 32
	$(VENV)/bin/python benches/mount.py
	$(VENV)/bin/python benches/bucket.py
	$(VENV)/bin/python benches/giga.py
	cargo bench --locked -p veilram-cli --bench table
	target/release/veilram bench socs --entries 1024,1048576,1073741824 --entry-size 4 \
		--accesses 1048576 --batch 1024
	target/release/veilram bench socs --entries 1048576 --entry-size 4 --accesses 1048576 \
		--batch 1024 --rtt 2ms
	$(VENV)/bin/python benches/programs.py --limit 35
	$(VENV)/bin/python benches/programs.py --limit 10 --rtt=2ms --bandwidth=1Gbit
	$(VENV)/bin/python benches/programs.py --suite rfc --schemes auto --limit 3600
	$(VENV)/bin/python benches/crossover.py

$(VENV)/bin/pip:
	python3 -m venv $(VENV)

$(VENV)/lint: Makefile | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet 'ruff==0.17.*' 'mypy==2.5.*'
	touch $@

$(VENV)/test: Makefile | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet 'pytest==9.*' 'fsspec==2026.9.*' numpy pandas
	touch $@

$(VENV)/bench: Makefile | $(VENV)/bin/pip
	$(VENV)/bin/pip install --quiet PyORAM==0.2.1 mpyc==0.11 numpy gmpy2
	touch $@
