# The web page: its files go into the binary, and its tests run in Chromium.

PAGE_FILES := $(sort $(wildcard server/ui/*))
PAGE_FLAGS := -DPAGE_FILES='"$(notdir $(PAGE_FILES))"'

$(BUILD)/obj/server/routes/native/page.o: $(PAGE_FILES) server/ui
$(BUILD)/obj/server/routes/native/page.o: PROJECT_CPPFLAGS += $(PAGE_FLAGS)
tidy/server/routes/native/page.c: TIDY_FLAGS += $(PAGE_FLAGS)

UI_READY := $(VENV)/.ui-$(call digest_of,tests/ui/requirements.txt)

$(UI_READY): $(VENV_READY)
	@$(PYTHON) -m pip install --quiet -r tests/ui/requirements.txt
	@touch $@

.PHONY: test-ui bench-graph
test-ui: $(BUILD)/inferd $(UI_READY) ## test the web page in the system's Chromium
	$(PYTEST) tests/ui $(PYTEST_ARGS)

bench-graph: $(BUILD)/inferd $(MODEL_ENV_READY) ## layer times against whole runs, and the cost of long chains
	@$(MODEL_PYTHON) -m bench.introspection
