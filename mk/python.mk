# The Python environment of the tests, and the tests that go through the socket.
#   VENV=DIR        where it lives; several checkouts may share one
#   PYTEST_ARGS=... for example '-k reshape -x'

VENV ?= $(BUILD)/venv
PYTHON := $(VENV)/bin/python
PYTEST = INFERD=$(abspath $(BUILD)/inferd) $(PYTHON) -m pytest

# A stamp is named after the content of its inputs, so a fresh checkout reinstalls nothing.
digest_of = $(shell cat $(1) | cksum | cut -d' ' -f1)
VENV_READY := $(VENV)/.ready-$(call digest_of,tests/requirements.txt)

$(VENV_READY):
	@echo 'Installing the Python packages of the tests in $(VENV)'
	@test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	@$(PYTHON) -m pip install --quiet -r tests/requirements.txt
	@touch $@

.PHONY: venv test test-e2e
venv: $(VENV_READY)

test: test-unit test-e2e ## run the unit tests and the tests through the socket

test-e2e: $(BUILD)/inferd $(VENV_READY) ## run the tests through the socket
	$(PYTEST) tests/e2e $(PYTEST_ARGS)
