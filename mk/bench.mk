# Benchmarks of the engine, and of the daemon under load.

.PHONY: bench bench-texts bench-images bench-shapley bench-generation bench-training bench-tokenizers bench-server bench-grpc bench-graph bench-stopping bench-weights
bench: $(BUILD)/inferd $(MODEL_ENV_READY) ## time inferd and its rivals (MODELS=regex, THREADS='1 2', QUICK=1, DOCS=1)
	@$(MODEL_PYTHON) -m bench.run --out $(BUILD)/bench --rows '$(value MODELS)' \
		$(if $(THREADS),--threads $(THREADS)) $(if $(QUICK),--quick) $(if $(DOCS),--docs)
ifeq ($(value MODELS),)
	@$(MAKE) --no-print-directory bench-texts
	@$(MAKE) --no-print-directory bench-images
	@$(MAKE) --no-print-directory bench-shapley
	@$(MAKE) --no-print-directory bench-generation
	@$(MAKE) --no-print-directory bench-training
	@$(MAKE) --no-print-directory bench-server
endif

bench-server: $(BUILD)/inferd $(LOAD_READY) ## the daemon under load, on loopback (PARTS=, QUICK=1, DOCS=1)
	@$(MODEL_PYTHON) -m load.run $(if $(PARTS),--parts $(PARTS)) $(if $(QUICK),--quick) \
		$(if $(DOCS),--docs)

bench-grpc: ## only the parts of that which compare gRPC with HTTP
	@$(MAKE) --no-print-directory bench-server PARTS='grpc-throughput grpc-overhead'

bench-texts: $(BUILD)/inferd $(MODEL_ENV_READY) ## 200 sentences, against tokenizers and ONNX Runtime (DOCS=1)
	@$(MODEL_PYTHON) -m bench.texts $(if $(DOCS),--docs)

bench-images: $(BUILD)/inferd $(MODEL_ENV_READY) ## a 12-megapixel JPEG, against Pillow and ONNX Runtime (DOCS=1)
	@$(MODEL_PYTHON) -m bench.images $(if $(DOCS),--docs)

bench-shapley: $(BUILD)/inferd $(MODEL_ENV_READY) ## Shapley values of three forests, against shap (DOCS=1)
	@$(MODEL_PYTHON) -m bench.shapley $(if $(DOCS),--docs)

# For this very CPU, since it stands for the most that the machine can do.
$(BUILD)/read-rate: tests/tools/read_rate.c
	$(call show,CC)
	@$(CC) -O3 -march=native -pthread -o $@ $<

bench-generation: $(BUILD)/inferd $(BUILD)/read-rate $(MODEL_ENV_READY) ## SmolLM2, against onnxruntime-genai (PARTS=, THREADS=, ROUNDS=, DOCS=1)
	@$(MODEL_PYTHON) -m bench.generation $(if $(PARTS),--parts $(PARTS)) \
		$(if $(THREADS),--threads $(THREADS)) $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(DOCS),--docs)

bench-training: $(BUILD)/inferd $(MODEL_ENV_READY) ## training against PyTorch, and adapters against the base (PARTS=, THREADS=, ROUNDS=, DOCS=1)
	@$(MODEL_PYTHON) -m bench.training $(if $(PARTS),--parts $(PARTS)) \
		$(if $(THREADS),--threads $(THREADS)) $(if $(ROUNDS),--rounds $(ROUNDS)) $(if $(DOCS),--docs)

bench-graph: $(BUILD)/inferd $(MODEL_ENV_READY) ## layer times against whole runs, and the cost of long chains
	@$(MODEL_PYTHON) -m bench.introspection

bench-stopping: $(BUILD)/inferd $(VENV_READY) ## how soon each kernel stops after a deadline (ROWS=regex)
	@$(TEST_ENV) $(PYTHON) -m bench.stopping --rows '$(value ROWS)'

bench-weights: $(BUILD)/inferd $(MODEL_ENV_READY) ## resident memory for each format of weights
	@$(MODEL_PYTHON) -m bench.weights

bench-tokenizers: $(BUILD)/tokenize $(MODEL_ENV_READY) ## encoding against Hugging Face's tokenizers, and long texts (DOCS=1)
	@$(MODEL_PYTHON) -m bench.tokenizing $(if $(DOCS),--docs)
