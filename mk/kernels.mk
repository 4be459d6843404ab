# The kernels' unit tests on builds that this CPU may not be able to run natively. They link
# nothing but the kernels, so a cross build needs no library other than cmocka.

KERNEL_OBJECTS := $(ISA_OBJECTS) $(call objects_of,$(filter-out $(ISA_SOURCES), \
	$(call sources_in,runtime/kernels runtime/threads)) tests/unit/kernel_check.c)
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
	@$(MAKE) BUILD=$(BUILD)/wide CPPFLAGS='-DPORTABLE_WIDE -Wno-psabi' test-kernels

test-neon: ## cross-compile the kernels' tests for 64-bit Arm and run them under qemu-user
	@$(MAKE) BUILD=$(BUILD)/neon CC=aarch64-linux-gnu-gcc EMULATOR=qemu-aarch64 test-kernels
