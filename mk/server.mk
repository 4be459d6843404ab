# The server against other people's clients, and under load.

CLIENTS_ENV ?= $(BUILD)/clients
CLIENTS_READY := $(CLIENTS_ENV)/.ready-$(call digest_of,tests/clients/requirements.txt tests/clients/environment.sh)
LOAD_READY := $(MODEL_ENV)/.load-$(call digest_of,tests/load/requirements.txt)

$(CLIENTS_READY):
	@tests/clients/environment.sh $(CLIENTS_ENV)
	@touch $@

$(LOAD_READY): $(MODEL_ENV_READY)
	@$(MODEL_PYTHON) -m pip install --quiet -r tests/load/requirements.txt
	@touch $@

.PHONY: test-clients bench-server
test-clients: $(BUILD)/inferd $(CLIENTS_READY) ## run perf_analyzer, KServe's client and promtool against the daemon
	$(TEST_ENV) PATH='$(abspath $(CLIENTS_ENV))/bin':"$$PATH" python -m pytest tests/clients $(PYTEST_ARGS)

bench-server: $(BUILD)/inferd $(LOAD_READY) ## the daemon under load, on loopback (PARTS=, QUICK=1, DOCS=1)
	@$(MODEL_PYTHON) -m load.run $(if $(PARTS),--parts $(PARTS)) $(if $(QUICK),--quick) \
		$(if $(DOCS),--docs)

ifeq ($(value MODELS),)
bench: bench-server
endif
