# Compiles and links the C sources.
#   WERROR=1                    warnings are errors
#   SANITIZE=address,undefined  or =thread; give it a BUILD of its own

CFLAGS ?= -O2 -g1
TARGET := $(shell $(CC) -dumpmachine 2>/dev/null)
IS_CLANG := $(findstring clang,$(CC))
JOBS ?= $(shell nproc)

PROJECT_CPPFLAGS := -I. -I$(BUILD)/gen -D_GNU_SOURCE
PROJECT_CFLAGS := -std=gnu11 -pthread -fno-math-errno -Wall -Wextra -Wshadow -Wvla \
	-Wstrict-prototypes -Wmissing-prototypes -Wno-missing-field-initializers $(if $(WERROR),-Werror)
# Dozens of test programs link all of inferd, which gold does in a third of the time. It warns about
# Clang's sanitizers.
QUICK_LINKER := $(if $(IS_CLANG),,$(shell $(CC) -fuse-ld=gold -Wl,--version >/dev/null 2>&1 && echo -fuse-ld=gold))
ifdef SANITIZE
PROJECT_CFLAGS += -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
ISA_CPPFLAGS := -DSANITIZED
# The tests start the daemon thousands of times. These spare each start the relocation of UBSan's
# tables, and each exit a search for leaks in a second copy of GCC's runtime.
QUICK_START := -no-pie $(if $(IS_CLANG),,-static-libasan -static-libubsan)
PROJECT_LDFLAGS := $(QUICK_LINKER) $(if $(findstring undefined,$(SANITIZE)),$(QUICK_START))
endif

# OpenBLAS is static and the pthread variant: only then can a constructor stop its thread pool
# from starting, and Debian's serial variant gives wrong results under concurrent calls.
OPENBLAS ?= $(or $(wildcard /usr/lib/$(TARGET)/openblas-pthread/libopenblas.a),-l:libopenblas.a)
# ir/ops/shared/blas_buffers.c stands in for its allocator.
OPENBLAS_WRAPS := -Wl,--wrap=blas_memory_alloc,--wrap=blas_memory_free
ENGINE_LIBS := -lprotobuf-c -lpcre2-8 -lutf8proc -ljpeg -lspng -lwebp \
	$(OPENBLAS_WRAPS) $(OPENBLAS) -lm
SERVER_LIBS := -lmicrohttpd -lnghttp2 -lgnutls -ljansson -lcsv -lz

sources_in = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects_of = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

# A file in runtime/kernels/isa/ is compiled once for each instruction set.
ISAS := portable $(if $(filter x86_64%,$(TARGET)),avx2 avx512) $(if $(filter aarch64%,$(TARGET)),neon)
ISA_FLAGS_avx2 := -mavx2 -mfma -mf16c
ISA_FLAGS_avx512 := $(ISA_FLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl
# GCC's first scheduling pass hoists every load of a tile, and then spills its sums.
ISA_FLAGS_neon = $(if $(IS_CLANG),,-fno-schedule-insns)
ISA_SOURCES := $(call sources_in,runtime/kernels/isa)
ISA_OBJECTS := $(foreach isa,$(ISAS),$(patsubst %.c,$(BUILD)/obj/%.$(isa).o,$(ISA_SOURCES)))

GRPC_PROTOS := $(sort $(wildcard server/grpc/methods/*.proto))
GRPC_GENERATED := $(patsubst %.proto,%.pb-c,$(notdir $(GRPC_PROTOS)))
GENERATED_HEADERS := $(addprefix $(BUILD)/gen/,onnx.pb-c.h $(GRPC_GENERATED:=.h) grpc_descriptors.inc)
ENGINE_SOURCES := $(filter-out $(ISA_SOURCES),$(call sources_in,ir runtime generate text image))
ENGINE_OBJECTS := $(call objects_of,$(ENGINE_SOURCES)) $(ISA_OBJECTS) $(BUILD)/obj/onnx.pb-c.o
SERVER_OBJECTS := $(call objects_of,$(filter-out server/main.c,$(call sources_in,task explain config server))) \
	$(GRPC_GENERATED:%=$(BUILD)/obj/%.o)

COMPILE = $(CC) $(PROJECT_CPPFLAGS) $(CPPFLAGS) $(PROJECT_CFLAGS) $(CFLAGS) -MMD -MP
LINK = $(CC) $(PROJECT_CFLAGS) $(CFLAGS) $(PROJECT_LDFLAGS) $(LDFLAGS)
show = @mkdir -p $(@D) && printf '  %-6s%s\n' $(1) $@

# Objects, not archives: operators and lowering rules register themselves through the linker.
$(BUILD)/inferd: $(BUILD)/obj/server/main.o $(SERVER_OBJECTS) $(ENGINE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -o $@ $^ $(SERVER_LIBS) $(ENGINE_LIBS)

$(BUILD)/obj/%.o: %.c | $(GENERATED_HEADERS)
	$(call show,CC)
	@$(COMPILE) -c -o $@ $<

# Plain -O2 in GCC leaves a loop of unknown length scalar.
$(call objects_of,image/resize.c runtime/train/optimizer.c runtime/train/trainer.c runtime/kernels/attention/paged.c ir/value/convert.c ir/ops/shared/elementwise.c ir/ops/nn/normalization.c \
	$(addprefix ir/ops/math/,activation.c arithmetic.c logic.c unary.c)): PROJECT_CFLAGS += -ftree-vectorize -fno-trapping-math

# The web page's files go into the program.
PAGE_FILES := $(sort $(wildcard server/ui/*))
PAGE_SOURCE := server/routes/native/page.c
PAGE_FLAGS := -DPAGE_FILES='"$(notdir $(PAGE_FILES))"'
$(call objects_of,$(PAGE_SOURCE)): $(PAGE_FILES) server/ui
$(call objects_of,$(PAGE_SOURCE)): PROJECT_CPPFLAGS += $(PAGE_FLAGS)

# The objects' suffix, and the instruction set that they stand for.
define isa_rule
$(BUILD)/obj/%.$(1).o: %.c
	$$(call show,CC)
	@$$(COMPILE) $$(ISA_CPPFLAGS) $$(ISA_FLAGS_$(1)) -DISA_$(2) -DISA=$(2) -c -o $$@ $$<
endef
$(foreach isa,$(ISAS),$(eval $(call isa_rule,$(isa),$(isa))))

vpath %.proto ir/onnx server/grpc/methods
$(BUILD)/gen/%.pb-c.c $(BUILD)/gen/%.pb-c.h: %.proto
	$(call show,PROTO)
	@protoc-c --proto_path=$(<D) --c_out=$(BUILD)/gen $<

# What gRPC's reflection serves, as the numbers of an array of bytes.
$(BUILD)/gen/grpc_descriptors.inc: $(GRPC_PROTOS)
	$(call show,PROTO)
	@protoc-c --proto_path=$(<D) --descriptor_set_out=$(@:.inc=.pb) $^
	@od -An -v -tu1 $(@:.inc=.pb) | sed 's/[0-9][0-9]*/&,/g' > $@

$(BUILD)/obj/%.pb-c.o: $(BUILD)/gen/%.pb-c.c | $(GENERATED_HEADERS)
	$(call show,CC)
	@$(COMPILE) -c -o $@ $<

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
