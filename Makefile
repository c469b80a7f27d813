PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
WORKERS ?= 2

.DEFAULT_GOAL := help
.PHONY: help install demo sandbox test test-pure test-faults test-image soak bench bench-quick lint docs format reference wheel release constraints clean

help: ## List the targets
	@awk -F ':.*## ' '/^##@/ {print "\n" substr($$0, 5)} /^[a-z-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

##@ Try it

demo: $(INSTALLED) ## Run gangs on a local control plane and kill the leader (ARGS=--keep stays up)
	$(BIN)/reconciler demo $(ARGS)

sandbox: $(INSTALLED) ## Start an empty local cluster with the scheduler, for docs/tutorial.md
	$(BIN)/reconciler demo --empty

install: $(INSTALLED) ## Install the project and its tools in .venv

##@ Check it

test: $(INSTALLED) ## Run all tests, those on a real API server too
	$(BIN)/pytest -n $(WORKERS) --dist worksteal $(ARGS)

test-pure: $(INSTALLED) ## Run the tests that need no cluster
	$(BIN)/pytest -n $(WORKERS) --dist worksteal tests/pure $(ARGS)

test-faults: $(INSTALLED) ## Crash the leader at every write, not at a sample
	$(BIN)/pytest tests/cluster/faults --every-crash-point -rP $(ARGS)

test-image: $(INSTALLED) ## Run the image and the chart on a real kubelet (as root; docs/contributing.md)
	$(BIN)/python -m tests.image.build
	$(BIN)/python -m tests.image.run $(ARGS)

soak: $(INSTALLED) ## Run random workloads and faults on a real API server (ARGS="--minutes 60")
	$(BIN)/python -m tests.soak $(ARGS)

bench: $(INSTALLED) ## Run the benchmarks; TRACES=FOLDER adds those on public traces (docs/performance.md)
	$(BIN)/python -m bench throughput $(if $(TRACES),--trace "$(TRACES)") $(ARGS)
ifndef ARGS
	$(BIN)/python -m bench pools
	$(BIN)/python -m bench full
	$(BIN)/python -m bench offline -p topology -p devices
	$(BIN)/python -m bench sharing
	$(BIN)/python -m bench commands
	$(BIN)/python -m bench history
	$(BIN)/python -m bench replays $(if $(TRACES),"$(TRACES)/KTH-SP2.swf" "$(TRACES)/philly.csv")
	$(if $(TRACES),$(BIN)/python -m bench racks "$(TRACES)/philly.csv" --skip 54000)
	$(if $(TRACES),$(BIN)/python -m bench teams "$(TRACES)/philly.csv")
	$(if $(TRACES),$(BIN)/python -m bench autoscaling "$(TRACES)/philly.csv")
endif

bench-quick: $(INSTALLED) ## Run a part of the benchmarks that ends in 10 minutes
	$(BIN)/python -m bench throughput -w plain -w tolerations -w full --repeats 1 --cap 30
	$(BIN)/python -m bench full --case gangs --case preempting --case sizes --case reload

lint: $(INSTALLED) ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

docs: $(INSTALLED) ## Check the generated reference, and build the manual's site in build/site
	$(BIN)/python -m manual --check
	$(BIN)/mkdocs build

##@ Maintain it

format: $(INSTALLED) ## Format the code
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

reference: $(INSTALLED) ## Generate docs/reference from the code
	$(BIN)/python -m manual

wheel: $(INSTALLED) ## Build a wheel in dist/
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

release: $(INSTALLED) ## Build the wheel, the chart and the image of this commit in dist/
	$(BIN)/python -m release $(ARGS)

constraints: ## Pin the newest versions that pyproject.toml allows
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/pip freeze --exclude-editable > constraints.txt

clean: ## Remove .venv and what the tools have cached
	rm -rf $(VENV) build dist .hypothesis .*_cache

$(INSTALLED): pyproject.toml constraints.txt helm/Chart.yaml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q reconciler
	@touch $@
