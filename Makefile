# `make help` lists the targets. Each area keeps its rules in mk/.
BUILD ?= build
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDARY:

include mk/compile.mk
ifeq ($(MAKELEVEL),0)
MAKEFLAGS += -j$(JOBS)
endif
include $(filter-out mk/compile.mk,$(sort $(wildcard mk/*.mk)))

.PHONY: all clean help
all: $(BUILD)/inferd ## build build/inferd

clean: ## remove all that was built
	rm -rf $(BUILD)

help: ## list the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## \(.*\)/\1\t\2/p' $(MAKEFILE_LIST) | sort | expand -t 20
