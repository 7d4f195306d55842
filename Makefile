PYTHON ?= python3
BIN := .venv/bin

# Without cached bytecode, every process spends seconds importing JAX.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: .venv/ready
	$(BIN)/motor demo out/demo --overwrite

test: .venv/ready
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# uv installs in seconds what takes pip minutes.
.venv/ready: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch $@
