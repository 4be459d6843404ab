# The tests that are C programs: unit tests, the kernels on other CPUs, and fuzzers.

# cmocka tests: each tests/unit/test_*.c is a program, and the folder's other files are shared.
UNIT_SOURCES := $(call sources_in,tests/unit)
UNIT_MAINS := $(wildcard tests/unit/test_*.c)
UNIT_PROGRAMS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(UNIT_MAINS))
UNIT_HELPERS := $(call objects_of,$(filter-out $(UNIT_MAINS),$(UNIT_SOURCES)))

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(UNIT_HELPERS) $(SERVER_OBJECTS) $(ENGINE_OBJECTS)
	$(call show,LINK)
	@$(LINK) $(QUICK_LINKER) -o $@ $^ -lcmocka $(SERVER_LIBS) $(ENGINE_LIBS)

.PHONY: test-unit
test-unit: $(UNIT_PROGRAMS) ## run the C unit tests
	@set -e; for program in $^; do $$program; done

# The kernels' unit tests on builds that this CPU may not be able to run natively. They link
# nothing but the kernels, so a cross build needs no library other than cmocka.
KERNEL_OBJECTS := $(ISA_OBJECTS) $(call objects_of,$(filter-out $(ISA_SOURCES), \
	$(call sources_in,runtime/kernels runtime/cpu)) ir/support/stop.c ir/support/error.c \
	tests/unit/kernel_check.c)
KERNEL_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/test_kernel_*.c))

$(BUILD)/libkernels.a: $(KERNEL_OBJECTS)
$(BUILD)/libkernels-wide.a: $(KERNEL_OBJECTS:.portable.o=.wide.o)
$(BUILD)/libkernels.a $(BUILD)/libkernels-wide.a:
	$(call show,AR)
	@rm -f $@ && $(AR) qcs $@ $^

$(KERNEL_TESTS): $(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/libkernels.a
	$(call show,LINK)
	@$(LINK) -o $@ $^ -lcmocka -lm

.PHONY: test-kernels test-wide test-neon
test-kernels: $(KERNEL_TESTS)
	@set -e; for program in $^; do $(EMULATOR) $$program; done

# Only the portable kernels are compiled anew.
ISA_FLAGS_wide := -DPORTABLE_WIDE -Wno-psabi
$(eval $(call isa_rule,wide,portable))
WIDE_TESTS := $(KERNEL_TESTS:$(BUILD)/unit/%=$(BUILD)/wide/%)

$(WIDE_TESTS): $(BUILD)/wide/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/libkernels-wide.a
	$(call show,LINK)
	@$(LINK) -o $@ $^ -lcmocka -lm

test-wide: $(WIDE_TESTS) ## test AVX-512's lanes and tile shapes on any CPU, through portable vectors
	@set -e; for program in $^; do $$program; done

# Arm's cmocka is unpacked here, as installing it would tie the host's libc to Arm's version.
NEON_ROOT := $(abspath $(BUILD)/neon/root)
NEON_LIBS := $(NEON_ROOT)/usr/lib/aarch64-linux-gnu
NEON_APT := apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 \
	-o APT::Sandbox::User=$$(id -un) -o Dir::State::Lists=$(NEON_ROOT)/lists -o Dir::Cache=$(NEON_ROOT)

$(NEON_LIBS)/libcmocka.so:
	@mkdir -p $(NEON_ROOT)/lists/partial
	@cd $(NEON_ROOT) && $(NEON_APT) update && $(NEON_APT) download libcmocka0 libcmocka-dev && \
		for package in *.deb; do dpkg-deb -x $$package .; done

test-neon: $(NEON_LIBS)/libcmocka.so ## cross-compile the kernels' tests for Arm and run them in qemu
	@mk/packages.sh test
	@$(MAKE) BUILD=$(BUILD)/neon PACKAGE_GROUPS=neon CC=aarch64-linux-gnu-gcc LDFLAGS=-L$(NEON_LIBS) \
		EMULATOR='qemu-aarch64 -L /usr/aarch64-linux-gnu -E LD_LIBRARY_PATH=$(NEON_LIBS)' test-kernels

# libFuzzer targets: each tests/fuzz/fuzz_NAME.c, under ASan and UBSan, in a Clang build of its own.
# Its first inputs are tests/fuzz/seeds/NAME/, and what tests/fuzz/seed_NAME.py writes.
#   FUZZ_SECONDS=900  how long each runs    FUZZERS='onnx'  which    FUZZ_SEED=0  for a random one
FUZZERS ?= $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))
FUZZ_SECONDS ?= 10
FUZZ_SEED ?= 1
FUZZ_CC ?= clang
FUZZ_BUILD = --no-print-directory CC='$(FUZZ_CC)' BUILD=$(BUILD)/fuzz VENV=$(VENV) \
	SANITIZE=fuzzer-no-link,address,undefined CFLAGS='-O1 -g1'

.PHONY: fuzz fuzzers prepare-fuzzers run-fuzzers $(addprefix run-fuzzer/,$(FUZZERS))
fuzz: $(VENV_READY) ## fuzz each parser (FUZZ_SECONDS=10, FUZZERS=names)
	@$(MAKE) $(FUZZ_BUILD) run-fuzzers

fuzzers: $(VENV_READY) ## only build the fuzzers and their first inputs
	@$(MAKE) $(FUZZ_BUILD) prepare-fuzzers

prepare-fuzzers: $(FUZZERS:%=$(BUILD)/fuzz_%) $(FUZZERS:%=$(BUILD)/corpus/%)
run-fuzzers: $(addprefix run-fuzzer/,$(FUZZERS))

$(BUILD)/fuzz_%: $(BUILD)/obj/tests/fuzz/fuzz_%.o $(SERVER_OBJECTS) $(ENGINE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -fsanitize=fuzzer -o $@ $^ $(SERVER_LIBS) $(ENGINE_LIBS)

# Chat templates need so little of the program that their fuzzer and tool link only that.
TEMPLATE_OBJECTS := $(call objects_of,text/categories.c $(call sources_in,text/template ir/support))

$(BUILD)/fuzz_template: $(BUILD)/obj/tests/fuzz/fuzz_template.o $(TEMPLATE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -fsanitize=fuzzer -o $@ $^ -lutf8proc -lm

# So does gRPC's transport, whose fuzzer has methods of its own.
$(BUILD)/fuzz_grpc_frames: $(call objects_of,tests/fuzz/fuzz_grpc_frames.c $(wildcard server/grpc/*.c) \
		runtime/cpu/cgroup.c $(call sources_in,server/core config/settings config/json ir/support))
	$(call show,LINK)
	@$(LINK) -fsanitize=fuzzer -o $@ $^ $(SERVER_LIBS) -lutf8proc -lm

$(BUILD)/corpus/%:
	@mkdir -p $@
	@test ! -f tests/fuzz/seed_$*.py || $(TEST_ENV) $(PYTHON) tests/fuzz/seed_$*.py $@

# A finding is kept as $(BUILD)/NAME-crash-...; give that file to the fuzzer to see it again.
$(addprefix run-fuzzer/,$(FUZZERS)): run-fuzzer/%: $(BUILD)/fuzz_% | $(BUILD)/corpus/%
	@$< -seed=$(FUZZ_SEED) -max_total_time=$(FUZZ_SECONDS) -timeout=25 -rss_limit_mb=4096 \
		-artifact_prefix=$(BUILD)/$*- $(BUILD)/corpus/$* $(wildcard tests/fuzz/seeds/$*) \
		2> $(BUILD)/$*.log || { tail -n 60 $(BUILD)/$*.log; exit 1; }
	@echo "fuzz $*: $$(tail -n 1 $(BUILD)/$*.log), no finding"
