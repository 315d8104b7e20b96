# Each target does all its own set-up. It needs only make and a python3 with pip or venv.
VENV ?= .venv
EXTRAS ?= dev
PYTHON := $(VENV)/bin/python
TOOLS := .tools
LIBRARIES := .venv-libraries
UV := $(shell uv --version >/dev/null 2>&1 && echo uv || echo $(TOOLS)/bin/uv)
IN_VENV := PATH="$(abspath $(VENV))/bin:$$PATH"
# Idle OpenMP threads would spin on the other worker's core.
PYTEST := env OMP_WAIT_POLICY=PASSIVE $(PYTHON) -m pytest -n 2 --dist worksteal --strict-skips -rfEs
SIMULATE := compat_tests/simulated_cuda/simulate
# What `make test` has time for on the simulated GPUs: no training of 1,000 steps, and none that has just run there.
# `make test-gpu` runs all.
ON_GPU := $(addprefix compat_tests/,databases ops nn optim models) -k 'not (2-1000 or test_knowledge_graph_on_gpu or ranks_as_well)' \
    --variants float32,float16,int64,autocast,inplace,module,optimizer

.PHONY: demo test test-long test-gpu score fuzz libraries install clean wheel stubs

demo: $(VENV)/.installed-verify
	$(PYTHON) examples/demo.py

test: install
	$(IN_VENV) $(PYTEST) -m 'not long'
	$(IN_VENV) $(SIMULATE) $(PYTEST) -m 'not long' --device cuda $(ON_GPU)

test-long: install
	$(IN_VENV) $(PYTEST) --all-samples

test-gpu: install
	$(IN_VENV) $(SIMULATE) $(PYTEST) --all-samples --device cuda

score: install
	$(PYTHON) -m tools.score

# An environment of their own: `make test` must not come to lean on them.
libraries:
	$(MAKE) VENV=$(LIBRARIES) $(LIBRARIES)/.installed-dev
	$(LIBRARIES)/bin/python -m compat_tests.libraries --install-with $(UV) $(JOBS)

fuzz: install
	$(PYTHON) -m compat_tests.fuzz --count 20000

install: $(VENV)/.installed-$(EXTRAS)

wheel: install
	$(PYTHON) -m tools.wheel dist

stubs: install
	$(PYTHON) -m tools.stubs

# Where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would otherwise compile the sources anew.
$(VENV)/.installed-%: pyproject.toml setup.py | $(PYTHON)
	$(UV) pip install --compile-bytecode --python $(PYTHON) --editable '.[$*]'
	$(PYTHON) -m compileall -q flowshim migrate compat_tests
	$(PYTHON) -m flowshim._native
	touch $@

# uv takes a Python 3.10 that is on the machine, or downloads one. Where it can do neither, conda-forge has one.
$(PYTHON): | $(filter $(TOOLS)/%,$(UV))
	$(UV) venv --python 3.10 $(VENV) || { \
	    conda=$$(command -v micromamba || command -v mamba || command -v conda) && \
	    "$$conda" create --yes --prefix $(abspath $(TOOLS))/python --override-channels -c conda-forge python=3.10 && \
	    $(UV) venv --python $(TOOLS)/python/bin/python $(VENV); }

# Away from .python-version, which would stop pyenv's python3 where 3.10 is not installed yet.
$(TOOLS)/bin/uv:
	cd / && { python3 -m pip install --quiet --target "$(CURDIR)/$(TOOLS)" uv || \
	    { python3 -m venv "$(CURDIR)/$(TOOLS)" && "$(CURDIR)/$(TOOLS)/bin/pip" install --quiet uv; }; }

clean:
	rm -rf .venv $(LIBRARIES) $(TOOLS) build dist
