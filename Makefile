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

demo: .venv/.installed
	@rm -rf build/demo && $(BIN)/python -m tests.demo build/demo
	@$(BIN)/hostcheck run --from build/demo --fail-on never

test: .venv/.installed-dev
	$(BIN)/pytest --quiet

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/hostcheck rules --format markdown > docs/rules.md
