# Each target does its own set-up, in a virtual environment inside the checkout.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo demo-model test test-gpu lint bench sanitize test-install test-pythons build clean

demo: $(VENV)/demo.installed build
	$(BIN)/python examples/one_buffer.py

# MODEL may name a safetensors file. Without it, MiniLM is downloaded.
demo-model: $(VENV)/model.installed build
	$(BIN)/python examples/model_round_trip.py $(if $(MODEL),"$(MODEL)")

test: $(VENV)/dev.installed build
	$(BIN)/python -m pytest -q

lint: $(VENV)/dev.installed build
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint $$(git ls-files '*.pyx' '*.pxd')
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml --ignore-missing-stub \
		--ignore-disjoint-bases --allowlist tests/stubtest-allowlist.txt bridge

bench: $(VENV)/dev.installed build
	$(BIN)/python -m pytest bench -q --benchmark-quiet --benchmark-json build/bench.json
	$(BIN)/python bench/chart.py build/bench.json docs/speed.svg

# Installs nothing: it uses $(PYTHON) and the CUDA builds of the frameworks that are there already.
test-gpu:
	$(PYTHON) setup.py -q build_ext --inplace
	$(PYTHON) -m pytest -q -m gpu tests/cuda bench/test_cuda_speed.py

sanitize: $(VENV)/core-tests.installed
	bash .ci/sanitize $(BIN)/python

test-install: $(VENV)/dev.installed
	bash .ci/install $(BIN)/python

test-pythons:
	bash .ci/pythons

build: $(VENV)/build.installed
	$(BIN)/python setup.py -q build_ext --inplace
	@# Lets scripts anywhere import this checkout.
	@echo "$(CURDIR)" > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/bridge.pth"

$(VENV)/%.installed: $(wildcard requirements/*.txt) | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -r requirements/$*.txt
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

clean:
	rm -rf build dist *.egg-info
	find bridge -name '*.so' -delete
