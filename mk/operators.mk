# Plain -O2 in GCC leaves a loop of unknown length scalar.
$(call objects_of,ir/convert.c $(addprefix ir/ops/,activation.c arithmetic.c elementwise.c logic.c \
	normalization.c unary.c)): PROJECT_CFLAGS += -ftree-vectorize -fno-trapping-math

$(BUILD)/list_operators: $(BUILD)/obj/tests/tools/list_operators.o $(ENGINE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -o $@ $^ $(ENGINE_LIBS)

.PHONY: docs test-docs
docs: $(BUILD)/list_operators ## write docs/operators.md from the operator table
	@$< > $(BUILD)/operators.md && cp $(BUILD)/operators.md docs/operators.md

test: test-docs
test-docs: $(BUILD)/list_operators
	@$< | diff -u docs/operators.md - || { echo 'docs/operators.md is stale: run make docs'; exit 1; }
