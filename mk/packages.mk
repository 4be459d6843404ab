# Installs the system packages that the goals need; mk/packages.sh has the groups.
# The stamp is an included makefile, so make starts again and finds the new compiler.

GOALS := $(or $(MAKECMDGOALS),all)
group_for = $(if $(filter $(2),$(GOALS)),+$(1))
PACKAGE_GROUPS := build \
	$(call group_for,run,run test-image) \
	$(call group_for,python,venv test% conformance lint% format bench% soak fuzz) \
	$(call group_for,test,test test-e2e test-unit lint lint-tidy $(BUILD)/unit/%) \
	$(call group_for,lint,lint% format) \
	$(call group_for,fuzz,fuzz) \
	$(call group_for,ui,test-ui) \
	$(call group_for,load,bench bench-server) \
	$(call group_for,deb,deb test-deploy) \
	$(call group_for,deploy,test-deploy) \
	$(call group_for,chroot,test-image test-bare) \
	$(call group_for,image,test-image)

$(BUILD)/packages/%.mk: mk/packages.sh
	@CC='$(CC)' mk/packages.sh $(subst +, ,$*)
	@mkdir -p $(@D) && touch $@

ifneq ($(filter-out clean help,$(GOALS)),)
include $(BUILD)/packages/$(subst $() ,,$(PACKAGE_GROUPS)).mk
endif
