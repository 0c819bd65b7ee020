# The Python module. Everything is installed into .venv, in the checkout.

PYTHON ?= python3
VENV := .venv
VENV_PYTHON := $(VENV)/bin/python
VENV_INSTALL := $(VENV_PYTHON) -m pip install --quiet --disable-pip-version-check
MODULE_SOURCES := Cargo.toml Cargo.lock bindings/python/Cargo.toml $(wildcard build.rs bindings/python/build.rs) \
	$(shell find src bindings/python/src -type f)

.PHONY: python run-python test-python lint-python test-python-data bench-python dist test-dist

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# A group of pyproject.toml's dependencies.
.PRECIOUS: $(VENV)/%.group
$(VENV)/%.group: pyproject.toml | $(VENV)/pyvenv.cfg
	$(VENV_INSTALL) 'pip>=25.1'
	$(VENV_INSTALL) --group $*
	touch $@

# The install is editable, so a change to a Python file needs no rebuild.
$(VENV)/module.built: $(VENV)/dev.group $(MODULE_SOURCES)
	env -u CONDA_PREFIX VIRTUAL_ENV="$(abspath $(VENV))" $(VENV)/bin/maturin develop --release
	touch $@

python: $(VENV)/module.built

run-python: python
	$(VENV_PYTHON) examples/python/batches.py

test-python: python
	$(VENV_PYTHON) -m pytest -q

test-python-data: python
	$(VENV_PYTHON) -m pytest -q -m data

lint-python: python
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV_PYTHON) -m mypy.stubtest --concise rlimit._rlimit
