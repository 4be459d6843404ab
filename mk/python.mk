# The Python environment of the tests, and the tests that go through the socket.
#   VENV=DIR        where it lives; several checkouts may share one
#   PYTEST_ARGS=... for example '-k reshape -x'

VENV ?= $(BUILD)/venv
PYTHON := $(VENV)/bin/python
TEST_ENV = INFERD=$(abspath $(BUILD)/inferd) PYTHONPATH=$(CURDIR)/tests
PYTEST = $(TEST_ENV) $(PYTHON) -m pytest

# A stamp is named after the content of its inputs, so a fresh checkout reinstalls nothing.
digest_of = $(shell cat /dev/null $(wildcard $(1)) | cksum | cut -d' ' -f1)
VENV_READY := $(VENV)/.ready-$(call digest_of,tests/requirements.txt)

$(VENV_READY):
	@echo 'Installing the Python packages of the tests in $(VENV)'
	@test -x $(VENV)/bin/pip || python3 -m venv $(VENV)
	@$(PYTHON) -m pip install --quiet -r tests/requirements.txt
	@touch $@

.PHONY: venv test test-e2e conformance
venv: $(VENV_READY)

test: test-unit test-e2e ## run the unit tests and the tests through the socket

test-e2e: $(BUILD)/inferd $(VENV_READY) ## run the tests through the socket
	$(PYTEST) tests/e2e -n $(JOBS) --dist loadfile $(PYTEST_ARGS)

LEVELS ?= 0 3
conformance: $(BUILD)/inferd $(VENV_READY) ## run ONNX's backend cases (CASES=regex, LEVELS='0 3')
	@$(TEST_ENV) $(PYTHON) -m conformance.run --cases '$(value CASES)' --levels $(LEVELS) --jobs $(JOBS)
