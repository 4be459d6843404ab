# GCC's first scheduling pass hoists every load of a tile, and then spills its sums.
ISA_FLAGS_neon = $(if $(findstring clang,$(CC)),,-fno-schedule-insns)

# The kernels' unit tests on builds that this CPU may not be able to run natively. They link
# nothing but the kernels, so a cross build needs no library other than cmocka.

KERNEL_OBJECTS := $(ISA_OBJECTS) $(call objects_of,$(filter-out $(ISA_SOURCES), \
	$(call sources_in,runtime/kernels runtime/cpu)) tests/unit/kernel_check.c)
KERNEL_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(wildcard tests/unit/test_kernel_*.c))

$(BUILD)/libkernels.a: $(KERNEL_OBJECTS)
	$(call show,AR)
	@rm -f $@ && $(AR) qcs $@ $^

$(KERNEL_TESTS): $(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(BUILD)/libkernels.a
	$(call show,LINK)
	@$(LINK) -o $@ $^ -lcmocka -lm

.PHONY: test-kernels test-wide test-neon
test-kernels: $(KERNEL_TESTS)
	@set -e; for program in $^; do $(EMULATOR) $$program; done

test-wide: ## test AVX-512's lanes and tile shapes on any CPU, through portable vectors
	@$(MAKE) BUILD=$(BUILD)/wide PACKAGE_GROUPS=test ISA_FLAGS_portable='-DPORTABLE_WIDE -Wno-psabi' test-kernels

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
