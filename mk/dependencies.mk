# Installs what the goals need: system packages, and the Python environments of the tests.
#   INSTALL_PACKAGES=no  only name the missing system packages
#   VENV=DIR             the tests' environment; several checkouts may share one
#   MODEL_CACHE=DIR      the real models and their environment, about 10 GB

# mk/packages.sh has the groups. The stamp is an included makefile, so make starts again and finds
# the new compiler.
GOALS := $(or $(MAKECMDGOALS),all)
group_for = $(if $(filter $(2),$(GOALS)),+$(1))
PACKAGE_GROUPS := build \
	$(call group_for,run,run test-image) \
	$(call group_for,python,venv test% conformance lint% format bench% soak fuzz fuzzers) \
	$(call group_for,test,test test-e2e test-unit test-kernels test-released test-threads test-sessions-tsan \
		test-wide lint lint-tidy $(BUILD)/unit/%) \
	$(call group_for,lint,lint% format) \
	$(call group_for,fuzz,fuzz fuzzers) \
	$(call group_for,ui,test-ui) \
	$(call group_for,load,bench bench-server) \
	$(call group_for,deb,deb test-deploy) \
	$(call group_for,deploy,test-deploy) \
	$(call group_for,chroot,test-image test-bare) \
	$(call group_for,image,test-image)

$(BUILD)/packages/%.mk: mk/packages.sh
	@CC='$(CC)' mk/packages.sh $(subst +, ,$*)
	@mkdir -p $(@D) && touch $@

ifneq ($(filter-out clean help,$(GOALS)),)
include $(BUILD)/packages/$(subst $() ,,$(PACKAGE_GROUPS)).mk
endif

VENV ?= $(BUILD)/venv
CLIENTS_ENV ?= $(BUILD)/clients
export MODEL_CACHE ?= $(HOME)/.cache/inferd
MODEL_ENV := $(MODEL_CACHE)/env

TEST_ENV = INFERD=$(abspath $(BUILD)/inferd) PYTHONPATH=$(CURDIR)/tests
PYTHON := $(VENV)/bin/python
PYTEST = $(TEST_ENV) $(PYTHON) -m pytest
MODEL_PYTHON = $(TEST_ENV) HF_HUB_DISABLE_TELEMETRY=1 $(MODEL_ENV)/bin/python

# A stamp is named after the content of its inputs, so a fresh checkout reinstalls nothing.
digest_of = $(shell cat /dev/null $(wildcard $(1)) | cksum | cut -d' ' -f1)
VENV_READY := $(VENV)/.ready-$(call digest_of,tests/requirements.txt)
UI_READY := $(VENV)/.ui-$(call digest_of,tests/ui/requirements.txt)
DEPLOY_READY := $(VENV)/.deploy-$(call digest_of,tests/deploy/requirements.txt)
CLIENTS_READY := $(CLIENTS_ENV)/.ready-$(call digest_of,tests/clients/requirements.txt tests/clients/environment.sh)
MODEL_ENV_READY := $(MODEL_ENV)/.ready-$(call digest_of,tests/requirements.txt \
	tests/models/requirements.txt tests/models/environment.sh)
LOAD_READY := $(MODEL_ENV)/.load-$(call digest_of,tests/load/requirements.txt)

.PHONY: venv
venv: $(VENV_READY)

$(VENV_READY):
	@echo 'Installing the Python packages of the tests in $(VENV)'
	@test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	@$(PYTHON) -m pip install --quiet -r tests/requirements.txt
	@touch $@

$(UI_READY): $(VENV_READY)
	@$(PYTHON) -m pip install --quiet -r tests/ui/requirements.txt
	@touch $@

$(DEPLOY_READY): $(VENV_READY)
	@$(PYTHON) -m pip install --quiet -r tests/deploy/requirements.txt
	@touch $@

$(CLIENTS_READY):
	@tests/clients/environment.sh $(CLIENTS_ENV)
	@touch $@

$(MODEL_ENV_READY):
	@tests/models/environment.sh $(MODEL_ENV)
	@touch $@

$(LOAD_READY): $(MODEL_ENV_READY)
	@$(MODEL_PYTHON) -m pip install --quiet -r tests/load/requirements.txt
	@touch $@
