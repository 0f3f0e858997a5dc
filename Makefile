PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test lint docs

# The tools that only developers need are left out until a target asks for them.
.venv/.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# Findings end hostcheck with 1 or 2, which is no failure of the target.
run: .venv/.installed
	@$(BIN)/hostcheck run --fail-on never

# Not in the checkout: a capture's links form loops, which setuptools would follow.
demo: .venv/.installed
	@server=$$(mktemp -d) && $(BIN)/python -m tests.demo $$server && \
		$(BIN)/hostcheck run --from $$server --fail-on never; status=$$?; rm -rf $$server; exit $$status

test: .venv/.installed-dev
	$(BIN)/pytest --quiet

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/hostcheck rules --format markdown > docs/rules.md
