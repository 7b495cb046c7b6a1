# PYTHON makes the virtual environment. With VENV empty it is used as it is and nothing is installed.
PYTHON ?= python3
VENV ?= .venv

python := $(if $(VENV),$(VENV)/bin/python,$(PYTHON))
install := $(python) -m pip install --quiet --disable-pip-version-check
installed = $(if $(VENV),$(VENV)/.installed-$(1))

define style_and_layers
$(python) -m ruff check .
$(python) -m ruff format --check .
$(python) -c 'from importlinter.cli import lint_imports_command as lint; lint()' --no-cache --no-logo
endef

.DEFAULT_GOAL := help
.PHONY: help start run demo stop remove clean dashboards manifests
.PHONY: test test-fast test-all test-panels test-server test-gpu test-stack test-vm bench lint servers

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

start: $(call installed,product) ## Install gpumon, record and serve its pages; ARGS are its arguments
	@grep -qs '^GPUMON_WEB=' .env || export GPUMON_WEB="$${GPUMON_WEB-9836}"; \
	if $(python) -c 'from gpumon.sources.nvidia.driver import has_gpu; raise SystemExit(not has_gpu())'; then \
		exec $(python) -m gpumon $(ARGS); \
	else \
		echo "There is no NVIDIA GPU here, so this is the demo: its GPUs are simulated."; \
		exec $(python) -m gpumon $(ARGS) --demo; \
	fi

run: ## Start InfluxDB, Grafana, the pages and the daemon in Docker; ARGS=--servers_only omits the last
demo: ## Start a stack of its own that shows simulated GPUs
stop: ## Stop both stacks, and keep their data
remove: ## Also remove their images
clean: ## Stop them and delete their data, after asking
run demo stop remove clean: $(call installed,product)
	@$(python) scripts/stack.py $@ $(ARGS)

dashboards: $(call installed,test) ## Generate the JSON in grafana/ again (Python 3.11 or later)
	$(python) -m grafana.source $(ARGS)

manifests: servers ## Copy the rules into the Helm chart, and render deploy/daemonset.yml from it
	cp grafana/prometheus/rules.json deploy/chart/
	PATH="$$PATH:.tools/bin" helm template gpumon deploy/chart >deploy/daemonset.yml

# Compiled first: the tests start gpumon a thousand times, and Python may be told not to cache it.
test: lint servers ## Check style and types, and run the tests
	@$(python) -m compileall -q gpumon
	$(python) -m pytest -n 4 --dist loadgroup $(ARGS)

test-fast: $(call installed,test) ## Check style and layers, and run the tests that need no other program
	$(style_and_layers)
	$(python) -m pytest -n 4 -m 'not (slow or gpu or frameworks or panels or vm)' --durations=5 $(ARGS)

test-all: test $(call installed,frameworks) ## Then also the framework tests (a large download)
	@scripts/install-visdom $(python)
	$(python) -m pytest -n 2 -m frameworks $(ARGS)

test-panels: $(call installed,test) servers ## Draw the dashboards with Grafana's libraries (needs npm)
	@scripts/build-panels
	$(python) -m pytest -n 2 -m panels tests/panels $(ARGS)

test-vm: $(call installed,test) servers ## Test on a booted Debian (needs Debian, root, QEMU and mmdebstrap)
	$(python) -m pytest -n 2 --dist loadfile -m vm tests/vm --durations=10 $(ARGS)

test-server: $(call installed,test) ## Run the tests of every store on the InfluxDB at TEST_SERVER=URL
	@test -n "$$TEST_SERVER" || { echo "Set TEST_SERVER=http://USER:PASSWORD@HOST:PORT."; exit 2; }
	$(python) -m pytest -k at_test_server tests/storage tests/queries tests/commands tests/daemon $(ARGS)

# Tests change their working folder, so the commands they start need absolute paths.
test-gpu: $(call installed,test) ## Test on a real GPU; add VENV= PYTHON=... to install nothing
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" $(python) -m pytest -m gpu tests/gpu -s $(ARGS)

test-stack: $(call installed,test) demo ## Start the demo, and run every panel through Grafana
	$(python) -m pytest tests/stack/through_grafana.py

# Compiled first, as a normal install is.
bench: $(call installed,test) $(call installed,bench) servers ## Measure gpumon beside its peers; ARGS names the benchmarks
	@$(python) -m compileall -q gpumon
	$(python) -m benchmarks $(ARGS)

lint: $(call installed,test) ## Check style, types and the layers of imports
	$(style_and_layers)
	$(python) -m mypy

servers: ## Fetch the servers that the tests need into .tools/
	@scripts/fetch-servers

ifneq ($(VENV),)
# pip is the last thing that venv makes, so a half-made environment is made again.
$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(call installed,product): pyproject.toml | $(VENV)/bin/pip
	$(install) --editable .
	@touch $@

$(call installed,test): pyproject.toml | $(VENV)/bin/pip
	$(install) --editable '.[test,notify,plot]'
	@touch $@ $(call installed,product)

$(call installed,bench): pyproject.toml | $(VENV)/bin/pip
	$(install) --editable '.[bench]'
	@touch $@

# torch goes first, so that no framework picks another build of it.
$(call installed,frameworks): $(call installed,test)
	$(install) torch==2.13.0
	$(install) --editable '.[frameworks]'
	@touch $@
endif
