# Running the example, installing and packaging.

PORT ?= 8000
PREFIX ?= /usr/local
SYSCONFDIR ?= /etc
UNITDIR ?= $(PREFIX)/lib/systemd/system
INSTALLED_EXAMPLE = $(DESTDIR)$(PREFIX)/share/inferd/digits
INSTALLED_CONFIG = $(DESTDIR)$(SYSCONFDIR)/inferd/config.json
install_filled = sed 's|@PREFIX@|$(PREFIX)|; s|@SYSCONFDIR@|$(SYSCONFDIR)|' $(1) | \
	install -D -m 644 /dev/stdin '$(2)'

define install_files
	install -D -s $< '$(DESTDIR)$(PREFIX)/bin/inferd'
	install -D -m 644 -t '$(INSTALLED_EXAMPLE)' $(addprefix examples/digits/,digits.onnx request.json README.md)
	$(call install_filled,config/deploy/inferd.service.in,$(DESTDIR)$(UNITDIR)/inferd.service)
	test -e '$(INSTALLED_CONFIG)' || $(call install_filled,config/deploy/config.json.in,$(INSTALLED_CONFIG))
endef

.PHONY: run install uninstall deb image-root
run: $(BUILD)/inferd ## serve the example model (PORT=8000)
	@echo 'In another terminal, ask which digit a picture shows:'
	@echo
	@echo "  curl http://127.0.0.1:$(PORT)/infer -d @'$(CURDIR)/examples/digits/request.json'"
	@echo
	@exec $< serve --port $(PORT) examples/digits/digits.onnx

install: $(BUILD)/inferd ## install the program, a systemd unit and the example (PREFIX, DESTDIR)
	$(install_files)

uninstall: ## remove what install put in place, except the configuration
	rm -f '$(DESTDIR)$(PREFIX)/bin/inferd' '$(DESTDIR)$(UNITDIR)/inferd.service'
	rm -rf '$(INSTALLED_EXAMPLE)'

deb: private override DESTDIR = $(BUILD)/deb/root
deb: private override PREFIX = /usr
deb: private override SYSCONFDIR = /etc
deb: private override UNITDIR = /usr/lib/systemd/system
deb: $(BUILD)/inferd ## build a Debian package in build/
	@rm -rf $(BUILD)/deb
	@$(install_files)
	@mk/deb.sh $(BUILD)/deb

image-root: $(BUILD)/inferd
	mk/image-root.sh $< '$(or $(DESTDIR),$(BUILD)/image-root)'
