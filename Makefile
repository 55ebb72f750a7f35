PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: report test lint docs bench install bytecode

# `make report CONFIG=my.yaml` runs another config.
report: $(INSTALLED)
	$(BIN)/snakemake --cores 1 report $(if $(CONFIG),--configfile "$(CONFIG)")

# Many tests wait for a scheduler or sample for a fixed time, so three processes suit two cores.
test: bytecode
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/python docs/reference.py

# Run nothing beside it. It takes over an hour on 2 cores.
bench: bytecode report
	$(BIN)/python benchmarks/all.py

# Hundreds of processes import kprof. Where Python may write no bytecode, each would compile it again.
bytecode: $(INSTALLED)
	$(BIN)/python -m compileall -q kprof

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("kprof needs Python 3.11 or later: run make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -c constraints.txt -e '.[all,dev]'
	$(BIN)/pip install -c constraints.txt -e '.[gguf]' || echo "ggml could not be built, so ffn jobs will be skipped. It needs a C++ compiler."
	touch $@
