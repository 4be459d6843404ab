# Tests of the ways to deploy. The image and the bare system need root, or Docker for the image.

DEPLOY_READY := $(VENV)/.deploy-$(call digest_of,tests/deploy/requirements.txt)
MINUTES ?= 15

$(DEPLOY_READY): $(VENV_READY)
	@$(PYTHON) -m pip install --quiet -r tests/deploy/requirements.txt
	@touch $@

.PHONY: test-deploy test-image test-bare soak
test-deploy: $(BUILD)/inferd deb $(DEPLOY_READY) ## test the package, the manifests and replicas behind nginx
	$(PYTEST) tests/deploy $(PYTEST_ARGS)

test-image: ## build the Dockerfile, run it and call it
	@tests/deploy/image.sh $(BUILD)/image

test-bare: ## run the committed tree on a Debian that has only git and make
	@tests/deploy/bare.sh

soak: $(BUILD)/inferd $(VENV_READY) ## mixed load, watching answers, memory and descriptors (MINUTES=15)
	@$(TEST_ENV) $(PYTHON) -m deploy.soak --minutes $(MINUTES)
