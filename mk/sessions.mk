# The tests of sessions that are too long for `make test`.

.PHONY: test-sessions test-sessions-tsan
test-sessions: $(BUILD)/inferd $(VENV_READY) ## 200 sessions at once, and memory over 100,000 sessions and calls
	$(PYTEST) tests/sessions -s $(PYTEST_ARGS)

test-sessions-tsan: $(VENV_READY) ## concurrent sessions under ThreadSanitizer
	@$(MAKE) BUILD=$(BUILD)/tsan SANITIZE=thread VENV=$(VENV) test-sessions \
		PYTEST_ARGS='tests/e2e/sessions/test_sessions.py tests/e2e/sessions/test_tensor_arrays.py -k "not memory_is_flat"'
