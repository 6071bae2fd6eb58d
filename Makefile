# Each target does its own set-up, in a virtual environment inside the checkout.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST_VENV ?= .venv-oldest
REQUIREMENTS := $(wildcard requirements/*.txt)
WORKERS ?= auto
# The tests start many processes, each of which would otherwise compile the frameworks that it imports.
unexport PYTHONDONTWRITEBYTECODE
STUBBED_MODULES = $(subst /,.,$(basename $(shell git ls-files 'bridge/*.pyi')))

.PHONY: demo demo-model quick test test-oldest test-gpu lint bench sanitize test-install test-pythons ptx build clean

# $(call compile,PYTHON,NAME) compiles into build/NAME, and shows the compiler's lines only if that fails.
# Each NAME keeps its own objects. The extensions of any other build are first removed from bridge/.
define compile
@echo "Compiling what has changed. The compiler's output goes to build/$2/log."
@mkdir -p build/$2
@for so in $$(find bridge -name '*.so'); do cmp -s $$so build/$2/lib/$$so || rm $$so; done
@$1 setup.py build_ext --inplace --build-lib build/$2/lib --build-temp build/$2/temp >build/$2/log 2>&1 \
	|| { cat build/$2/log; exit 1; }
endef

demo: $(VENV)/demo.installed build
	$(BIN)/python examples/one_buffer.py

# MODEL may name a safetensors file. Without it, MiniLM is downloaded.
demo-model: $(VENV)/model.installed build
	$(BIN)/python examples/model_round_trip.py $(if $(MODEL),"$(MODEL)")

# ARGS goes to pytest, as in `make quick ARGS="-x -k wrap"`.
quick: $(VENV)/core-tests.installed
	$(call compile,CFLAGS=-O0 $(BIN)/python,unoptimised)
	$(BIN)/python -m pytest -q @tests/framework-free.txt -m "not slow" $(ARGS)

test: $(VENV)/dev.installed build
	$(BIN)/python -m pytest -q --numprocesses $(WORKERS) --dist loadfile $(ARGS)

# Both environments come from one Python, so one build serves them.
test-oldest: $(OLDEST_VENV)/installed build
	$(OLDEST_VENV)/bin/python -m pytest -q tests/frameworks tests/functions tests/composites tests/cli $(ARGS)

lint: $(VENV)/bench.installed build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@PATH="$(BIN):$$PATH" cython-lint $$(git ls-files '*.pyx' '*.pxd')
	$(BIN)/mypy --strict
	@$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml --ignore-missing-stub \
		--ignore-disjoint-bases --allowlist tests/stubtest-allowlist.txt $(STUBBED_MODULES)
	$(BIN)/python -m pytest bench -qq --collect-only

bench: $(VENV)/bench.installed build
	$(BIN)/python -m pytest bench -q --benchmark-quiet --benchmark-json build/bench.json
	$(BIN)/python bench/chart.py build/bench.json docs/speed.svg

# Installs nothing: it uses $(PYTHON) and the CUDA builds of the frameworks that are there already.
test-gpu:
	$(call compile,$(PYTHON),optimised)
	$(PYTHON) -m pytest -q -m gpu tests/cuda tests/*/test_*_on_gpu.py bench/test_cuda_speed.py

# The PTX is committed, so that installing needs no CUDA toolkit. A test checks that it is current.
ptx: $(VENV)/dev.installed
	$(BIN)/python csrc/cuda/build_ptx.py

sanitize: $(VENV)/core-tests.installed $(VENV)/demo.installed
	bash .ci/sanitize $(BIN)/python $(ARGS)

test-install: $(VENV)/dev.installed
	bash .ci/install $(BIN)/python

test-pythons:
	bash .ci/pythons

build: $(VENV)/build.installed
	$(call compile,$(BIN)/python,optimised)

# uv installs the long lists several times as fast. PyTorch comes first, from wherever pip is set up to find it.
$(VENV)/model.installed $(VENV)/dev.installed $(VENV)/bench.installed: $(VENV)/%.installed: $(VENV)/demo.installed
	@echo "Installing requirements/$*.txt into $(VENV)."
	@$(BIN)/uv pip install -q --python $(BIN)/python -r requirements/$*.txt
	@touch $@

# Compiling every module of every framework would double the time. Python compiles those that are imported.
$(VENV)/%.installed: $(REQUIREMENTS) | $(BIN)/python
	@echo "Installing requirements/$*.txt into $(VENV)."
	@$(BIN)/python -m pip install -q --disable-pip-version-check --no-compile -r requirements/$*.txt
	@# Lets scripts anywhere import this checkout.
	@echo "$(CURDIR)" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/bridge.pth"
	@touch $@

# pip would spend minutes on finding the releases of other packages that suit these old ones.
$(OLDEST_VENV)/installed: $(REQUIREMENTS) | $(OLDEST_VENV)/bin/python
	$(OLDEST_VENV)/bin/python -m pip install -q --disable-pip-version-check uv
	$(OLDEST_VENV)/bin/uv pip install -q --python $(OLDEST_VENV)/bin/python -r requirements/oldest.txt
	@touch $@

$(BIN)/python $(OLDEST_VENV)/bin/python:
	@$(PYTHON) -m venv $(@:/bin/python=)

clean:
	rm -rf build dist *.egg-info
	find bridge -name '*.so' -delete
