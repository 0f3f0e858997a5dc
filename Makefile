PYTHON ?= python3
BIN := .venv/bin

.PHONY: help run demo examples picture test coverage lint docs system lab cluster nccl bundle image packages deleted bench soak fuzz mutants

# The tools that only developers need are left out until a target asks for them.
.venv/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

help: ## List these targets.
	@awk -F ':.* ## ' '/^[a-z].* ## / { printf "%-22s %s\n", $$1, $$2 }' Makefile

# Findings end hostcheck with 1 or 2, which is no failure of the target.
run: .venv/.installed ## Check this host.
	@$(BIN)/hostcheck run --fail-on never

# Not in the checkout: a capture's links form loops, which setuptools would follow.
demo: .venv/.installed ## Check a made-up server that has faults.
	@server=$$(mktemp -d) && $(BIN)/python -m tests.demo $$server && \
		$(BIN)/hostcheck run --from $$server --fail-on never; status=$$?; rm -rf $$server; exit $$status

examples: .venv/.installed ## Write the example inputs of docs/walks.md to examples/.
	$(BIN)/python -m tests.examples examples

picture: .venv/.installed-dev ## Remake the README's picture of the demo, with Chromium.
	$(BIN)/python -m tests.picture docs/report.png

test: .venv/.installed-dev ## Run the fast tests.
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8

coverage: .venv/.installed-dev ## Run the fast tests, and show the lines that they miss.
	$(BIN)/coverage run -m pytest --quiet
	$(BIN)/coverage report --skip-covered

lint: .venv/.installed-dev ## Check style, types and imports.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed ## Write docs/rules.md from the rules' docstrings.
	$(BIN)/hostcheck rules --format markdown > docs/rules.md

# Each of these files names what was built, so that the image, the packages and their tests share one bundle.
if-deleted = $(shell for file in $$(cat dist/.$1 2>/dev/null); do [ -e "$$file" ] || echo deleted; done)
BUNDLED := $(shell find README.md setup.py hostcheck collectors rules systemd deploy docs -type f ! -name '*.pyc')
dist/.bundle: $(BUNDLED) packaging/bundle packaging/launcher packaging/completion.py .venv/.installed $(call if-deleted,bundle)
	$(BIN)/pip install --quiet --editable '.[bundle]'
	built=$$(packaging/bundle) && echo "$$built" | tail -n 1 >$@

dist/.image: dist/.bundle Containerfile packaging/image packaging/debian-root $(call if-deleted,image)
	built=$$(packaging/image "$$(cat $<)") && echo "$$built" >$@

dist/.packages: dist/.bundle packaging/packages $(wildcard packaging/package/*) $(call if-deleted,packages)
	built=$$(packaging/packages "$$(cat $<)") && echo "$$built" >$@

bundle image packages: %: dist/.% ## Build the standalone bundle, the container image, or the deb and rpm.
	@cat $<

cluster: .venv/.installed-dev ## Test against real Kubernetes software.
	$(BIN)/pytest --quiet tests/cluster

nccl: .venv/.installed-dev ## Test against the real NCCL.
	$(BIN)/pytest --quiet -rs tests/nccl

system: .venv/.installed-dev ## Test against other real programs, such as systemd, Slurm and Prometheus.
	$(BIN)/pip install --quiet --editable '.[bundle]'
	$(BIN)/pytest --quiet tests/system

# An emulated guest keeps one core busy, so two share the tests.
lab: .venv/.installed-dev ## Test against a real kernel in QEMU.
	tests/lab/run --quiet --numprocesses 2 --dist worksteal

# CAPTURE names a capture folder to measure on, instead of a built server. AGAINST names the commit that `run` is
# compared with, instead of the last release. Every benchmark runs, even after a miss.
bench: .venv/.installed-dev ## Run the benchmarks.
	@status=0; for name in "run $(CAPTURE) $(AGAINST:%=--against %)" "serve $(CAPTURE)" archive log dumps compare job prolog; do \
		echo "== $$name"; $(BIN)/python -m tests.bench.bench_$$name || status=1; done; exit $$status

soak: .venv/.installed-dev ## Check that `serve` does not leak over a long run.
	$(BIN)/python -m tests.bench.bench_soak $(CAPTURE)

FUZZ_SECONDS ?= 180
fuzz: .venv/.installed-dev ## Fuzz the parsers.
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	for target in pasted_text parsers bug_report job_log flight_recorder ras_report python_stacks \
		config_space netlink_messages lldp_frames modules; do \
		$(BIN)/python -m tests.fuzz $$target $(FUZZ_SECONDS) || exit; done

# SEED repeats an earlier run. UNDER keeps the sample to one file or folder.
UNDER ?= rules
mutants: .venv/.installed-dev ## Check that the tests catch random changes to the code.
	$(BIN)/python -m tests.mutants $(if $(SEED),--seed $(SEED)) --under $(UNDER)
