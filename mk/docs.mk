# The pages that are written from the program's own tables.

$(BUILD)/list_operators: $(BUILD)/obj/tests/tools/list_operators.o $(ENGINE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -o $@ $^ $(ENGINE_LIBS)

.PHONY: docs test-docs
docs: $(BUILD)/list_operators $(BUILD)/inferd ## write docs/operators.md and docs/configuration.md
	@$< > $(BUILD)/operators.md && cp $(BUILD)/operators.md docs/operators.md
	@$(BUILD)/inferd serve --help-markdown > docs/configuration.md

test: test-docs
test-docs: $(BUILD)/list_operators
	@$< | diff -u docs/operators.md - || { echo 'docs/operators.md is stale: run make docs'; exit 1; }
