# libFuzzer targets: each tests/fuzz/fuzz_NAME.c, under ASan and UBSan, in a Clang build of its own.
# Its first inputs are tests/fuzz/seeds/NAME/, and what tests/fuzz/seed_NAME.py writes.
#   FUZZ_SECONDS=900  how long each runs    FUZZERS='onnx'  which    FUZZ_SEED=0  for a random one

FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 10
FUZZ_SEED ?= 1
FUZZ_CC ?= clang

.PHONY: fuzz run-fuzzers $(addprefix run-fuzzer/,$(FUZZERS))
fuzz: $(VENV_READY) ## fuzz each parser (FUZZ_SECONDS=10, FUZZERS=names)
	@$(MAKE) --no-print-directory run-fuzzers CC='$(FUZZ_CC)' BUILD=$(BUILD)/fuzz VENV=$(VENV) \
		SANITIZE=fuzzer-no-link,address,undefined CFLAGS='-O1 -g1'

run-fuzzers: $(addprefix run-fuzzer/,$(FUZZERS))

$(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o $(SERVER_OBJECTS) $(ENGINE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -fsanitize=fuzzer -o $@ $^ $(SERVER_LIBS) $(ENGINE_LIBS)

$(BUILD)/corpus/%:
	@mkdir -p $@
	@test ! -f tests/fuzz/seed_$*.py || $(TEST_ENV) $(PYTHON) tests/fuzz/seed_$*.py $@

# A finding is kept as $(BUILD)/NAME-crash-...; give that file to the fuzzer to see it again.
$(addprefix run-fuzzer/,$(FUZZERS)): run-fuzzer/%: $(BUILD)/fuzz_% | $(BUILD)/corpus/%
	@$< -seed=$(FUZZ_SEED) -max_total_time=$(FUZZ_SECONDS) -timeout=25 -rss_limit_mb=4096 \
		-artifact_prefix=$(BUILD)/$*- $(BUILD)/corpus/$* $(wildcard tests/fuzz/seeds/$*) \
		2> $(BUILD)/$*.log || { tail -n 60 $(BUILD)/$*.log; exit 1; }
	@echo "fuzz $*: $$(tail -n 1 $(BUILD)/$*.log), no finding"
