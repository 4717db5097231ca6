# `make help` lists the targets. Values reach the commands through the environment, as plain text.

PYTHON ?= python3
VENV ?= .venv
OUTPUT_DIR ?= saved_model

SETTINGS := PYTHON OUTPUT_DIR MODEL RECIPE DATA ARGS \
	SOC BATCH PRECISION GRAPH INPUT_SHAPE AIPP KEEP_DTYPE DRY_RUN NO_CHECK ATC_FLAGS
$(foreach name,$(SETTINGS),$(eval override $(name) := $$(value $(name))))
export $(SETTINGS)

# $(call flag,NAME,--flag) is --flag=VALUE if NAME is set, and $(call switch,...) the bare flag.
flag = $(if $($(1)),"$(2)=$$$(1)")
switch = $(if $(filter-out 0 no false,$($(1))),$(2))

VENV_PYTHON := $(VENV)/bin/python
TOOLKIT := $(wildcard $(VENV)/run.installed)
TRAIN = set -f; $(VENV_PYTHON) train.py "--output_dir=$$OUTPUT_DIR" $(call flag,SOC,--soc_version) \
	$(call flag,MODEL,--model) $(call flag,RECIPE,--recipe) $(call flag,DATA,--data) $$ARGS

.PHONY: help setup train export atc kit clean

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile

train: setup ## Train and export [MODEL= RECIPE= DATA= SOC= OUTPUT_DIR= ARGS=]
	@$(TRAIN)

export: setup ## Export again from the checkpoint, or train first if there is none [MODEL= DATA= SOC= OUTPUT_DIR=]
	@$(VENV_PYTHON) -c 'import sys, ascend_mnist.files.writing as w; w.recover_folder(sys.argv[1])' "$$OUTPUT_DIR"
	@if [ -e "$$OUTPUT_DIR/checkpoint/saved_ckpt.index" ]; \
	then $(VENV_PYTHON) cli.py export "--output_dir=$$OUTPUT_DIR" $(call flag,SOC,--soc_version) \
		$(call flag,MODEL,--model) $(call flag,DATA,--data); \
	else $(TRAIN); fi

# Our own graph needs no Python, so this also works on a machine that has only CANN.
atc: $(if $(GRAPH),$(if $(INPUT_SHAPE),,setup))
atc: ## Convert a graph to an .om in output/ [SOC= GRAPH= INPUT_SHAPE= BATCH= PRECISION= KEEP_DTYPE= AIPP=1|FILE DRY_RUN=1 NO_CHECK=1 ATC_FLAGS=]
	@set -f; $(if $(TOOLKIT),ASCEND_MNIST_PYTHON=$(VENV_PYTHON)) \
	bash scripts/atc.sh "--model=$${GRAPH:-$$OUTPUT_DIR/whole_graph/saved_model.pb}" \
		$(call flag,SOC,--soc_version) $(call flag,BATCH,--batch) \
		$(call flag,PRECISION,--precision_mode) $(call flag,INPUT_SHAPE,--input_shape) \
		$(call switch,AIPP,"--aipp=$$AIPP") $(call flag,KEEP_DTYPE,--keep_dtype) \
		$(call switch,DRY_RUN,--dry_run) \
		$(call switch,NO_CHECK,--no_check) $$ATC_FLAGS

kit: setup ## Write output/kit, a folder to copy to a board [SOC= GRAPH= BATCH= AIPP=1 DATA= OUTPUT_DIR= ARGS=]
	@set -f; $(VENV_PYTHON) cli.py kit "$${GRAPH:-$$OUTPUT_DIR/whole_graph/saved_model.pb}" \
		--output_dir=output/kit $(call flag,SOC,--soc_version) $(call flag,DATA,--data) \
		$(call flag,BATCH,--batch_size) $(call switch,AIPP,--dtype=uint8) $$ARGS

clean: ## Remove the models that we wrote, and nothing else [OUTPUT_DIR=]
	@$(if $(TOOLKIT),$(VENV_PYTHON),"$$PYTHON") -m ascend_mnist.commands.clean "$$OUTPUT_DIR" output

# `ascend-mnist new` copies this file down to here.

.PHONY: test lint bench bench-fix bench-verbs bench-train
INSTALL := $(VENV_PYTHON) -m pip install --quiet --disable-pip-version-check

setup: $(VENV)/run.installed ## Make .venv, with versions that are known to work

test: $(VENV)/test.installed ## Run the quick tests. ARGS='-m slow' runs the rest
	@set -f; $(VENV_PYTHON) -m pytest -m 'not slow' $$ARGS

lint: $(VENV)/lint.installed ## Run ruff, mypy and shellcheck
	$(VENV_PYTHON) -m ruff check .
	$(VENV_PYTHON) -m ruff format --check .
	$(VENV_PYTHON) -m mypy
	$(VENV)/bin/shellcheck scripts/atc.sh ascend_mnist/board/kit/run.sh .ci/run

bench: bench-fix bench-train ## Time us beside the peers, which it installs [ARGS= goes to bench-train]
	@$(VENV_PYTHON) -m benchmarks.verbs

bench-fix: setup $(VENV)-tf2onnx/installed ## Only fix, beside tf2onnx
	@$(VENV_PYTHON) -m benchmarks.fix_race --tf2onnx_python=$(VENV)-tf2onnx/bin/python

bench-verbs: setup ## Only each command, on a small and a large input [ARGS=--release=CHECKOUT]
	@set -f; $(VENV_PYTHON) -m benchmarks.verbs $$ARGS

bench-train: setup $(VENV)-bench/installed ## Only training, beside PyTorch and Keras [ARGS=--release=CHECKOUT]
	@set -f; $(VENV)-bench/bin/python -m benchmarks.run --tensorflow_python=$(VENV_PYTHON) $$ARGS

# An old Python's own pip cannot pick versions that fit it, even of pip. 24.0 is the last for 3.7.
$(VENV)/run.installed: requirements/run.txt
	@echo "Installing TensorFlow into $(VENV). This happens once." >&2
	@test -x $(VENV_PYTHON) || "$$PYTHON" -m venv $(VENV)
	@$(INSTALL) 'pip==24.0; python_version < "3.10"'
	@$(INSTALL) -r $<
	@touch $@

$(VENV)/%.installed: requirements/%.txt $(VENV)/run.installed
	@$(INSTALL) -r requirements/run.txt -r $<
	@touch $@

# The peers live apart, because Keras imports matplotlib wherever it finds it, which slows its start.
$(VENV)-%/installed: requirements/%.txt
	@"$$PYTHON" -m venv $(@D)
	@$(@D)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@
