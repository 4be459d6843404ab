# Serves the bundled example.

PORT ?= 8000

.PHONY: run
run: $(BUILD)/inferd ## serve the example model (PORT=8000)
	@echo 'In another terminal, ask which digit a picture shows:'
	@echo
	@echo "  curl http://127.0.0.1:$(PORT)/infer -d @'$(CURDIR)/examples/digits/request.json'"
	@echo
	@exec $< serve --port $(PORT) examples/digits/digits.onnx
