PYTHON ?= python3
BIN := .venv/bin
SCHEMAS := $(BIN)/python -m tests.support.schemas
# Many images set this, and each process that a test starts would then compile the portal again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-all test-node migrations schemas lint docs bench chaos freeze lock chart

demo: .venv/runtime  ## Run the product. Options go in ARGS="--port 8001".
	@exec $(BIN)/gpu-portal demo $(ARGS)

test: .venv/dev  ## Lint and types, beside the tests on the real stack.
	@$(MAKE) --no-print-directory --jobs=2 lint test-fast

test-fast: .venv/dev
	@$(SCHEMAS) || echo "The tests that need the schemas will be skipped."
	$(BIN)/pytest -m "not slow" -n 2 --dist loadgroup $(ARGS)

test-all: test docs  ## That, and then the manual, the slow tier and the real node.
	$(BIN)/pytest -m slow -n 2 --dist loadgroup --no-loadscope-reorder
	$(BIN)/python -m tests.node --processes 2

test-node: .venv/dev  ## The tests on a real kubelet, in private namespaces. Needs root.
	$(BIN)/python -m tests.node $(ARGS)

migrations: .venv/dev  ## Write a migration for your changes to the models.
	DEMO_DIR=/dev/null ENV_FILE=/dev/null $(BIN)/python manage.py makemigrations $(ARGS)
	$(BIN)/ruff format gpu/migrations

schemas: .venv/dev  ## Download the CRDs of Kueue, Volcano and KubeVirt that some tests need.
	$(SCHEMAS) $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	nice $(BIN)/mypy
	$(BIN)/lint-imports
	DEMO_DIR=/dev/null ENV_FILE=/dev/null $(BIN)/python manage.py makemigrations --check --dry-run

docs: .venv/dev  ## Build the manual into site/. A broken link or anchor fails the build.
	$(BIN)/python -m mkdocs build --strict

bench: .venv/dev  ## Measure the portal against a bare Kubernetes client.
	$(BIN)/python -m tests.bench $(ARGS)

freeze: .venv/dev  ## Write this version's fixtures for tests/compatibility.
	$(BIN)/pytest --quiet tests/compatibility/freeze.py $(ARGS)

chaos: .venv/dev  ## Use the portal at random under faults, and check its promises.
	$(BIN)/python -m tests.chaos $(ARGS)

chart: .venv/runtime  ## Copy the rights in gpu/clusterconfig/rbac.py into the Helm chart.
	$(BIN)/python -m deploy.rules

COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-annotate --no-header
LOCK := $(COMPILE) pyproject.toml
lock: $(BIN)/uv  ## Update the pinned versions.
	$(LOCK) --output-file requirements.txt
	$(LOCK) --extra s3 --constraint requirements.txt --output-file requirements-s3.txt
	$(LOCK) --extra s3 --extra dev --constraint requirements-s3.txt --output-file requirements-dev.txt
	$(COMPILE) tests/bench/peer/requirements.in --output-file tests/bench/peer/requirements.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed. Try: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv --without-pip .venv

# ensurepip spends 5 s on compiling pip, so the system's pip does this if it can.
INSTALLERS := install --quiet --no-compile pip==25.3 uv==0.13.15
$(BIN)/uv: | $(BIN)/python
	@$(PYTHON) -m pip --python $(BIN)/python $(INSTALLERS) 2>/dev/null \
		|| { $(BIN)/python -m ensurepip --default-pip >/dev/null && $(BIN)/pip $(INSTALLERS); }

# uv installs in a tenth of pip's time. It ignores pip's settings, so behind a mirror pip takes over.
install = $(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python $(2) $(1) \
	|| $(BIN)/pip install --quiet $(1)

.venv/runtime: requirements.txt pyproject.toml | $(BIN)/uv
	@echo "Installing the portal into .venv"
	@$(call install,--requirement requirements.txt --editable .)
	@touch $@

.venv/dev: requirements-dev.txt .venv/runtime
	@echo "Installing the development tools into .venv"
	@$(call install,--requirement requirements-dev.txt,--compile-bytecode)
	@touch $@
