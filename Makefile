PYTHON ?= python3
BIN := .venv/bin

# Without cached bytecode, every process spends seconds importing JAX.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick lint compile-checks constraints

demo: .venv/ready
	$(BIN)/motor demo out/demo --overwrite

# Each of the two workers has a core, so idle threads of numerical libraries would only spin.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 PJRT_NPROC=1 POLARS_MAX_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

test: .venv/ready
	$(PYTEST)

quick: .venv/ready
	$(PYTEST) tests/config tests/model tests/objectives tests/metrics tests/predictions tests/corpus/test_prepare.py \
		tests/labels/test_label.py tests/methods/test_guards.py tests/inference/test_embed.py

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

compile-checks: .venv-plan/ready
	JAX_PLATFORMS=cpu TPU_SKIP_MDS_QUERY=1 .venv-plan/bin/python -m eval.compile_checks

# Moves the pins of development and CI to the newest versions that setup.cfg allows.
constraints: .venv/ready
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev --output-file constraints.txt pyproject.toml

# uv installs in seconds what takes pip minutes.
.venv/ready: EXTRA := dev
.venv-plan/ready: EXTRA := plan
%/ready: setup.cfg setup.py pyproject.toml constraints.txt
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet uv
	$*/bin/uv pip install --quiet --python $*/bin/python --constraint constraints.txt --editable ".[$(EXTRA)]"
	touch $@
