PYTHON ?= python3
BIN := .venv/bin
# torch goes in first and alone, so that no other package pulls in a different build.
TORCH := $(shell grep '^torch==' constraints.txt)
ifeq ($(shell uname -s),Darwin)
# An older macOS has no build of the tested version, and gets the newest that it has.
TORCH := $(subst ==,<=,$(TORCH))
endif
# On Linux, `make CPU=1` leaves out CUDA's libraries, which are several gigabytes.
TORCH_FROM := $(if $(CPU),--index-url https://download.pytorch.org/whl/cpu)
# pip would compile on one core, and all of the libraries' own tests too.
INSTALL := $(BIN)/pip install --no-compile
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests/' .venv/lib || true

.PHONY: demo test lint tables docs bench scores results paper

demo: .venv/.base  ## train three agents for a minute, score them and film them
	@run=results/runs/demo-$$(date +%Y%m%d-%H%M%S) && \
	$(BIN)/marl train spread --out $$run && \
	$(BIN)/marl eval $$run --episodes 1000 && \
	$(BIN)/marl watch $$run --video $$run/match.mp4

test: .venv/.all
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

tables: .venv/.all  ## rewrite the generated parts of docs/ and results/
	$(BIN)/python benchmarks/tables.py

docs: tables  ## build the manual as a website, in site/
	$(BIN)/mkdocs build

scores: .venv/.all  ## train every scenario afresh, and score it
	rm -rf results/runs/learning
	$(BIN)/python benchmarks/learning.py
	$(BIN)/python benchmarks/coplay.py
	$(BIN)/python benchmarks/defaults.py
	$(BIN)/python benchmarks/tictactoe.py
	$(BIN)/python benchmarks/settlers.py levels manners
	$(BIN)/python benchmarks/families.py

results: .venv/.all  ## the published comparisons, or only STUDIES=NAME; it resumes
	$(BIN)/python benchmarks/studies.py $(STUDIES)
	$(BIN)/python benchmarks/tables.py

paper: .venv/.all  ## the experiments of the MADDPG paper; it resumes
	$(BIN)/python benchmarks/paper.py
	$(BIN)/python benchmarks/tables.py

bench: .venv/.all .venv-peers/.ready  ## speed beside the peers
	$(BIN)/python benchmarks/environments.py
	$(BIN)/python benchmarks/speed.py

.venv/.base: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@echo "Installing torch. On Linux, make CPU=1 fetches a much smaller build, without CUDA."
	$(INSTALL) $(TORCH_FROM) '$(TORCH)'
	grep -v '^torch==' constraints.txt > .venv/constraints.txt
	$(INSTALL) -c .venv/constraints.txt -e .
	$(COMPILE)
	@touch $@

.venv/.all: .venv/.base
	$(INSTALL) -c .venv/constraints.txt -e '.[all,dev]'
	$(COMPILE)
	@touch $@

# The peers pin clashing versions, so their lists are complete and installed as they are.
.venv-peers/.ready: benchmarks/peers/requirements.txt benchmarks/peers/agilerl.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q $(TORCH_FROM) '$(TORCH)'
	.venv-peers/bin/pip install -q --no-deps -r $<
	.venv-peers/bin/pip install -q --no-deps --upgrade --target .venv-peers/agilerl -r benchmarks/peers/agilerl.txt
	@touch $@
