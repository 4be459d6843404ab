# A copy of the daemon whose allocations can be made to fail, for tests/e2e/server/test_out_of_memory.py.

$(BUILD)/inferd-faulty: $(call objects_of,server/main.c tests/faults/allocation_switch.c) \
		$(SERVER_OBJECTS) $(ENGINE_OBJECTS)
	$(call show,LINK)
	@$(LINK) -o $@ $^ $(SERVER_LIBS) $(ENGINE_LIBS)

test-e2e: $(BUILD)/inferd-faulty
