# Every target sets up its own environment. All it needs is Python 3.11 or later.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: demo test lint test-lab test-faults test-real test-ui bench docs manifests lock

demo: .venv/.ready
	$(BIN)/offramp demo $(ARGS)

test: lint
	$(BIN)/pytest $(ARGS)

lint: .venv/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/shellcheck $$(find offramp -name '*.sh')
	$(BIN)/mypy
	$(BIN)/lint-imports

test-lab: .venv/.ready
	$(BIN)/pytest -m everyday $(ARGS)

test-faults: .venv/.ready
	$(BIN)/pytest -m faults $(ARGS)

test-real: .venv/.ready
	@$(BIN)/python -m tests.real.bed check
	$(BIN)/pytest -m real -rP --show-capture=stdout $(ARGS)

test-ui: .venv/.ready
	$(BIN)/pytest -m ui $(ARGS)

bench: .venv/.ready
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/.ready
	$(BIN)/python -m docs.generate

manifests: .venv/.ready
	$(BIN)/python -m deploy.generate

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev --output-file requirements.lock

$(UV):
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Offramp needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv==0.13.15

.venv/.ready: pyproject.toml requirements.lock | $(UV)
	$(UV) venv --quiet --allow-existing --python .tools/bin/python .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode -r requirements.lock --editable .
	touch $@
