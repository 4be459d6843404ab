# Real models and benchmarks. Their Python environment and files (about 10 GB) live in MODEL_CACHE.

export MODEL_CACHE ?= $(HOME)/.cache/inferd
MODEL_ENV := $(MODEL_CACHE)/env
MODEL_PYTHON = $(TEST_ENV) HF_HUB_DISABLE_TELEMETRY=1 $(MODEL_ENV)/bin/python
MODEL_ENV_READY := $(MODEL_ENV)/.ready-$(call digest_of,tests/requirements.txt \
	tests/models/requirements.txt tests/models/environment.sh)

$(MODEL_ENV_READY):
	@tests/models/environment.sh $(MODEL_ENV)
	@touch $@

.PHONY: test-models bench
test-models: $(BUILD)/inferd $(MODEL_ENV_READY) ## compare real models with ONNX Runtime and PyTorch
	$(MODEL_PYTHON) -m pytest tests/models $(PYTEST_ARGS)

bench: $(BUILD)/inferd $(MODEL_ENV_READY) ## time inferd and its rivals (MODELS=regex, THREADS='1 2', QUICK=1, DOCS=1)
	@$(MODEL_PYTHON) -m bench.run --out $(BUILD)/bench --rows '$(value MODELS)' \
		$(if $(THREADS),--threads $(THREADS)) $(if $(QUICK),--quick) $(if $(DOCS),--docs)
