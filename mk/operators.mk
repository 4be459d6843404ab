# Plain -O2 in GCC leaves a loop of unknown length scalar.
$(call objects_of,ir/convert.c $(addprefix ir/ops/,activation.c arithmetic.c elementwise.c logic.c \
	normalization.c unary.c)): PROJECT_CFLAGS += -ftree-vectorize -fno-trapping-math
