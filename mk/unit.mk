# cmocka tests: each tests/unit/test_*.c is a program, and the folder's other files are shared.

UNIT_SOURCES := $(call sources_in,tests/unit)
UNIT_MAINS := $(wildcard tests/unit/test_*.c)
UNIT_PROGRAMS := $(patsubst tests/unit/%.c,$(BUILD)/unit/%,$(UNIT_MAINS))
UNIT_HELPERS := $(call objects_of,$(filter-out $(UNIT_MAINS),$(UNIT_SOURCES)))

$(BUILD)/unit/%: $(BUILD)/obj/tests/unit/%.o $(UNIT_HELPERS) $(SERVER_OBJECTS) $(ENGINE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -o $@ $^ -lcmocka $(SERVER_LIBS) $(ENGINE_LIBS)

.PHONY: test-unit
test-unit: $(UNIT_PROGRAMS) ## run the C unit tests
	@set -e; for program in $^; do $$program; done
