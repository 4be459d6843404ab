# Plain -O2 in GCC leaves a loop of unknown length scalar.
$(call objects_of,ir/value/convert.c ir/ops/shared/elementwise.c ir/ops/nn/normalization.c \
	$(addprefix ir/ops/math/,activation.c arithmetic.c logic.c unary.c)): PROJECT_CFLAGS += -ftree-vectorize -fno-trapping-math
