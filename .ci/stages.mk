# The stages of .ci/run, and what each waits for. `bash .ci/run lint` runs one, with those that it waits for.
# make starts them from left to right as they become ready, so the long ones come first.
STAGES := test pythons oldest-frameworks oldest sanitize install lint
.PHONY: all $(STAGES) debian-packages demo newest-frameworks
all: $(STAGES)

STAGE = @bash .ci/stage $@

debian-packages:
	$(STAGE) bash .ci/debian-packages

# First, as for a new user: beside no framework but PyTorch. Its build serves the stages that wait for it.
demo: debian-packages
	$(STAGE) make demo

newest-frameworks: demo
	$(STAGE) make .venv/dev.installed .venv/bench.installed

oldest-frameworks:
	$(STAGE) make .venv-oldest/installed

test: newest-frameworks
	$(STAGE) make test WORKERS=0

# It waits for the first build, whose generated C serves it too.
pythons: demo
	$(STAGE) make test-pythons

oldest: oldest-frameworks newest-frameworks
	$(STAGE) make test-oldest

sanitize: newest-frameworks
	$(STAGE) make sanitize

install: newest-frameworks
	$(STAGE) make test-install

lint: newest-frameworks
	$(STAGE) make lint
