# Checks and rewrites the tree's own files: format, static checks and the generated pages.
#   FILES='a.c b.h'  narrows the checks of C

FILES ?= $(sort $(shell find ir runtime generate text image task explain server config tests -name '*.[ch]' 2>/dev/null))
TYPED_PYTHON = $(shell find . -name '*.py' -not -path './tests/*' -not -path './build/*' -not -path './.*')
TIDY_TARGETS := $(addprefix tidy/,$(filter %.c,$(FILES)))
TIDY_ISA := $(firstword $(filter avx2 neon,$(ISAS)) portable)
# The analyser's default budget for a function is nine times this, and mostly spent on loops.
TIDY_FLAGS := $(PROJECT_CPPFLAGS) $(PROJECT_CFLAGS) \
	-Xclang -analyzer-config -Xclang max-nodes=25000

.PHONY: lint lint-format lint-tidy lint-includes lint-python format $(TIDY_TARGETS)
lint: lint-format lint-includes lint-python lint-tidy ## check format, includes, C and Python

lint-format:
	@clang-format --dry-run -Werror $(FILES)

lint-includes:
	@mk/check_rooms.py

lint-python: $(VENV_READY)
	@$(PYTHON) -m ruff check --quiet
	@$(PYTHON) -m ruff format --check --quiet
	@$(PYTHON) -m mypy --cache-dir $(BUILD)/mypy --no-error-summary $(TYPED_PYTHON)

lint-tidy: $(TIDY_TARGETS)

$(addprefix tidy/,$(ISA_SOURCES)): TIDY_FLAGS += $(ISA_FLAGS_$(TIDY_ISA)) -DISA_$(TIDY_ISA) -DISA=$(TIDY_ISA)
tidy/$(PAGE_SOURCE): TIDY_FLAGS += $(PAGE_FLAGS)
$(TIDY_TARGETS): tidy/%: | $(GENERATED_HEADERS)
	@clang-tidy --quiet $* -- $(TIDY_FLAGS) -fno-caret-diagnostics

format: $(VENV_READY) ## format C and Python
	@clang-format -i $(FILES)
	@$(PYTHON) -m ruff format --quiet

$(BUILD)/list_operators: $(BUILD)/obj/tests/tools/list_operators.o $(ENGINE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -o $@ $^ $(ENGINE_LIBS)

.PHONY: docs test-docs
docs: $(BUILD)/list_operators $(BUILD)/inferd ## write docs/operators.md and docs/configuration.md
	@$< > $(BUILD)/operators.md && cp $(BUILD)/operators.md docs/operators.md
	@$(BUILD)/inferd serve --help-markdown > docs/configuration.md

test-docs: $(BUILD)/list_operators $(BUILD)/inferd $(VENV_READY)
	$(PYTEST) tests/manual
	@$< | diff -u docs/operators.md - || { echo 'docs/operators.md is stale: run make docs'; exit 1; }
