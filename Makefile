PYTHON ?= python3
BIN := .venv/bin
UV := $(shell command -v uv || echo .tools/uv/bin/uv)
export UV
# The tests start hundreds of processes, and each would compile the whole project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: drills conformance bench fuzz run setup test test-embeddings lint format lock

# The demo has data of its own, so that a later `contextgw serve` starts clean.
run: export CONTEXTGW_DATA_DIR ?= .demo
run: setup
	$(BIN)/contextgw serve --demo $(ARGS)

setup: .venv/.installed

test: setup
	scripts/install-test-packages
	$(BIN)/pytest -p tests.scheduling -n 4 --dist loadgroup --no-loadscope-reorder $(ARGS)

fuzz: setup
	$(BIN)/python -m tests.fuzz $(ARGS)

# Downloads a small embedding model, so it is not part of `test`.
test-embeddings: setup
	$(BIN)/pytest -s tests/upstreams/surfaces/tools/check_real_embeddings.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	CONTEXTGW_DATA_DIR=.tools/lint-data $(BIN)/mypy
	$(BIN)/lint-imports

# ARGS: suite names, --quick, --production
bench: setup .tools/fastmcp/.installed
	$(BIN)/python -m benchmarks $(ARGS)

conformance: setup
	$(BIN)/python -m tests.conformance

# ARGS: pytest's, such as "-k redis" or "-k fuzz"
drills: setup
	$(BIN)/pytest tests/drills $(ARGS)

format: setup
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Run after changing the dependencies in pyproject.toml.
lock: | $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-annotate \
		--custom-compile-command "make lock" --group dev pyproject.toml -o requirements.lock

.venv/.installed: requirements.lock | $(UV)
	$(UV) venv --quiet --allow-existing --python ">=3.11" .venv
	$(UV) pip install --quiet --python .venv --compile-bytecode -r requirements.lock -e .
	touch $@

.tools/fastmcp/.installed: benchmarks/peer-requirements.txt | setup
	$(UV) venv --quiet --allow-existing --python .venv $(@D)
	$(UV) pip install --quiet --python $(@D) --compile-bytecode -r $<
	touch $@

.tools/uv/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools/uv uv \
		|| ($(PYTHON) -m venv .tools/uv && .tools/uv/bin/pip install --quiet uv)
