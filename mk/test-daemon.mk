# The tests that start the daemon and use it from outside.
#   PYTEST_ARGS=...  for example '-k reshape -x'

LEVELS ?= 0 3
MINUTES ?= 15

# A copy of the daemon whose allocations can be made to fail, and that has a route which streams.
$(BUILD)/inferd-faulty: $(call objects_of,server/main.c $(call sources_in,tests/faults)) \
		$(SERVER_OBJECTS) $(ENGINE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -o $@ $^ $(SERVER_LIBS) $(ENGINE_LIBS)

# The tokenizer without the daemon, for tests/support/tokenizing.py.
$(BUILD)/tokenize: $(BUILD)/obj/tests/tools/tokenize.o $(SERVER_OBJECTS) $(ENGINE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -o $@ $^ $(SERVER_LIBS) $(ENGINE_LIBS)

# The same for chat templates and tests/support/rendering.py.
$(BUILD)/render_template: $(BUILD)/obj/tests/tools/render_template.o $(TEMPLATE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -o $@ $^ -ljansson -lutf8proc -lm

test-e2e test-released test-models: $(BUILD)/tokenize $(BUILD)/render_template

.PHONY: test-e2e test-released conformance test-ui test-sessions test-clients test-models
test-e2e: $(BUILD)/inferd $(BUILD)/inferd-faulty $(VENV_READY) ## run the tests through the socket
	$(PYTEST) tests/e2e -n $(JOBS) --dist loadfile $(PYTEST_ARGS)

test-released: $(BUILD)/inferd $(BUILD)/inferd-faulty $(VENV_READY) ## run the socket tests of each release against this program
	@$(TEST_ENV) $(PYTHON) tests/released/run.py -n $(JOBS) --dist loadfile $(PYTEST_ARGS)

conformance: $(BUILD)/inferd $(VENV_READY) ## run ONNX's backend cases (CASES=regex, LEVELS='0 3')
	@$(TEST_ENV) $(PYTHON) -m conformance.run --cases '$(value CASES)' --levels $(LEVELS) --jobs $(JOBS)

test-ui: $(BUILD)/inferd $(UI_READY) ## test the web page in the system's Chromium
	$(PYTEST) tests/ui $(PYTEST_ARGS)

test-sessions: $(BUILD)/inferd $(VENV_READY) ## 200 sessions at once, and memory over 100,000 sessions and calls
	$(PYTEST) tests/sessions -s $(PYTEST_ARGS)

test-clients: $(BUILD)/inferd $(CLIENTS_READY) ## run perf_analyzer, KServe's clients, grpcurl and promtool against the daemon
	$(TEST_ENV) PATH='$(abspath $(CLIENTS_ENV))/bin':"$$PATH" python -m pytest tests/clients $(PYTEST_ARGS)

test-models: $(BUILD)/inferd $(MODEL_ENV_READY) ## compare real models with ONNX Runtime and PyTorch
	$(MODEL_PYTHON) -m pytest tests/models $(PYTEST_ARGS)

# GCC 12's ThreadSanitizer cannot start where addresses have over 28 random bits. A container may
# forbid turning that off.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)
TSAN_BUILD = --no-print-directory BUILD=$(BUILD)/tsan SANITIZE=thread CFLAGS='-O1 -g1' VENV=$(VENV)
THREADED_UNITS = $(filter-out $(KERNEL_TESTS),$(UNIT_PROGRAMS)) $(filter $(BUILD)/unit/test_kernel_pool%,$(KERNEL_TESTS))
THREADED_E2E ?= tests/e2e/server tests/e2e/sessions

.PHONY: test-threads run-threaded-tests test-sessions-tsan
test-threads: $(VENV_READY) ## the server's and sessions' tests under ThreadSanitizer, on many threads
	@INFERD_IO_THREADS=4 INFERD_THREADS=8 $(FIXED_ADDRESSES) $(MAKE) $(TSAN_BUILD) run-threaded-tests

run-threaded-tests: $(THREADED_UNITS) $(BUILD)/inferd $(BUILD)/inferd-faulty
	@set -e; for program in $(THREADED_UNITS); do $$program; done
	$(PYTEST) $(THREADED_E2E) -m 'not no_tsan' -n $(JOBS) --dist loadfile $(PYTEST_ARGS)

test-sessions-tsan: $(VENV_READY) ## concurrent sessions under ThreadSanitizer
	@$(FIXED_ADDRESSES) $(MAKE) $(TSAN_BUILD) test-sessions \
		PYTEST_ARGS='tests/e2e/sessions -k "not memory_is_flat" -m "not no_tsan"'

# The image and the bare system need root, or Docker for the image.
.PHONY: test-deploy test-image test-bare soak
test-deploy: $(BUILD)/inferd deb $(DEPLOY_READY) ## test the package, the manifests and replicas behind nginx
	$(PYTEST) tests/deploy $(PYTEST_ARGS)

test-image: ## build the Dockerfile, run it and call it
	@tests/deploy/image.sh $(BUILD)/image

test-bare: ## run the committed tree on a Debian that has only git and make
	@tests/deploy/bare.sh

soak: $(BUILD)/inferd $(VENV_READY) ## mixed load, watching answers, memory and descriptors (MINUTES=15)
	@$(TEST_ENV) $(PYTHON) -m deploy.soak --minutes $(MINUTES)
