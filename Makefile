# Needs only python3 and make, and micromamba for the tests on other platforms. Each target
# installs what it uses into .venv.
PYTHON ?= python3
BIN := .venv/bin

# The file's name reaches the demo through the environment, so neither make nor the shell reads it.
override IMAGE := $(value IMAGE)
export IMAGE

GPU_EXTRA := $(if $(shell command -v nvidia-smi),.venv/extra-cuda)
GPU_EXTRA += $(if $(filter opencl%,$(TREADLE_DEVICE)),.venv/extra-opencl)

# The newest Python and the newest free-threaded one, and the tests that depend most on the version.
PYTHONS ?= 3.15 3.14t
QUICK_TESTS := tests/capture tests/runtime/cache tests/driver tests/runtime/stubs/test_stubs.py \
	tests/debug/test_debugger.py tests/debug/test_launch.py \
	tests/compiler/frontend/test_objects_and_closures.py tests/compiler/frontend/test_mathematics.py \
	tests/test_newer_pythons.py tests/test_released.py tests/test_workloads.py

.PHONY: demo test test-slow test-all test-pythons test-opencl test-windows lint bench
.NOTPARALLEL:

demo: .venv/extra-demo $(GPU_EXTRA)
	@$(BIN)/python examples/radon.py $${IMAGE:+-- "$$IMAGE"}

test: SELECTION := -m "not slow"
test-slow: SELECTION := -m "slow and not exhaustive"
test test-slow test-all: .venv/extra-cuda .venv/extra-test
	@# Many tests start a Python of their own, which is far quicker with bytecode.
	@$(BIN)/python -m compileall -q src
	$(BIN)/python -m pytest -n auto --dist worksteal $(SELECTION) $(TESTS)

test-pythons: $(PYTHONS:%=.venv/python-%/installed)
	set -e; for python in $(PYTHONS:%=.venv/python-%/bin/python); do \
		$$python -m compileall -q src; \
		TREADLE_TEST_TARGETS=host $$python -m pytest -n auto --dist worksteal $(QUICK_TESTS); \
	done

# On Intel's driver for x86-64 processors. PyOpenCL is kept apart too, so other tests see neither.
OPENCL := $(abspath .venv/opencl)
test-opencl: TESTS ?= tests/backends/opencl tests/language/test_groups.py -m "not exhaustive"
test-opencl: .venv/opencl/installed
	TREADLE_TEST_DEVICE=opencl PYTHONPATH=$(OPENCL)/site OCL_ICD_VENDORS=$(OPENCL)/etc/OpenCL/vendors \
		LD_LIBRARY_PATH=$(OPENCL)/lib:$(OPENCL)/lib/intel-ocl-cpu TREADLE_TEST_TARGETS=host \
		$(BIN)/python -m pytest -n auto --dist worksteal -k opencl $(TESTS)

.venv/opencl/installed: | .venv/extra-test
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(OPENCL) --channel conda-forge intel-opencl-rt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --target $(OPENCL)/site \
		pyopencl pytools siphash24 platformdirs typing_extensions
	@touch $@

# Under Wine, which must be installed. `tools/test_on_windows.sh` can run the whole suite too.
test-windows: TESTS ?= -m "not slow" tests/test_workloads.py tests/test_released.py \
	tests/runtime/test_llvm.py tests/runtime/stubs/test_stubs.py tests/backends/cpu/test_pool.py \
	tests/backends/cpu/test_signals.py tests/jit/test_calling.py tests/jit/test_draws.py
test-windows:
	tools/test_on_windows.sh .venv/windows $(TESTS)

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

.venv/python-%/installed: pyproject.toml
	@command -v micromamba > /dev/null || \
		{ echo "Install micromamba, which fetches Python $* from conda-forge." >&2; exit 1; }
	rm -rf $(@D)
	micromamba create --quiet --yes --prefix $(abspath $(@D)) --channel conda-forge \
		"python=$(*:t=).*=*_cp$(subst .,,$*)" pip
	@# Some of the `test` extra has no free-threaded wheels, and would take minutes to build.
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[cuda]" \
		pytest pytest-xdist cloudpickle hypothesis ipython mpmath scipy
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
	"Treadle needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
