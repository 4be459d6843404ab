# `make help` lists the targets. The rules are in mk/.
BUILD ?= build
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:

include mk/compile.mk
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(JOBS)
endif
include $(addprefix mk/,dependencies.mk install.mk lint.mk test-c.mk test-daemon.mk bench.mk)

.PHONY: all test clean help
all: $(BUILD)/inferd ## build build/inferd

test: test-docs test-unit test-e2e ## run the unit tests and the tests through the socket

clean: ## remove all that was built
	rm -rf $(BUILD)

help: ## list the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1\t\2/p' $(MAKEFILE_LIST) | sort | expand -t 20
