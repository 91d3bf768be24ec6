# Needs only python3 and make. Each target installs what it uses into .venv.
PYTHON ?= python3
BIN := .venv/bin

# The file's name reaches the demo through the environment, so neither make nor the shell reads it.
override IMAGE := $(value IMAGE)
export IMAGE

GPU_EXTRA := $(if $(shell command -v nvidia-smi),.venv/extra-cuda)

.PHONY: demo test lint bench
.NOTPARALLEL:

demo: .venv/extra-demo $(GPU_EXTRA)
	@$(BIN)/python examples/radon.py $${IMAGE:+-- "$$IMAGE"}

test: .venv/extra-cuda .venv/extra-test
	@# Many tests start a Python of their own, which is far quicker with bytecode.
	@$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest -n auto --dist worksteal $(TESTS)

lint: .venv/extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

bench: .venv/extra-bench $(GPU_EXTRA)
	$(BIN)/python benchmarks/report.py $(SCRIPTS)

.venv/extra-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	"Treadle needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
