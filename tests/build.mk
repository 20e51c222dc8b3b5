# The shared suites. tests/behaviour/README.md explains how to add a store or a language.

DRIVERS ?= rust rust-blocking
comma := ,
ALL_DRIVERS := $(patsubst tests/drivers/%/driver,%,$(wildcard tests/drivers/*/driver))

# $(call behaviour,DRIVERS,SETUPS[,SUITES]) runs drivers that have been built.
behaviour = LOCKSPAN_DRIVERS='$(1)' LOCKSPAN_SETUPS='$(2)' LOCKSPAN_SUITES='$(3)' \
	cargo test --locked -p lockspan-behaviour -- --format terse $(ONLY)

.PHONY: behaviour servers test-servers test-behaviour test-mixed test-matrix driver-rust driver-rust-blocking

test:: test-servers test-behaviour test-mixed
test-all:: test-matrix

behaviour: $(addprefix driver-,$(subst $(comma), ,$(DRIVERS)))
	$(call behaviour,$(DRIVERS),$(SETUPS),$(SUITES))

servers:
	cargo build --locked -p lockspan-servers

driver-rust driver-rust-blocking:
	cargo build --locked -p lockspan-driver

test-servers:
	cargo test --locked -p lockspan-servers -p lockspan-test-support

test-behaviour: driver-rust
	$(call behaviour,rust,,cases store)
	$(call behaviour,rust-blocking,local redis,cases)

test-mixed: cli $(ALL_DRIVERS:%=driver-%)
	$(call behaviour,all,,mixed)

# The core implements topologies and TLS, so the bindings run on them only in the `mixed` suite.
test-matrix: cli $(ALL_DRIVERS:%=driver-%)
	cargo build --locked --profile optimised -p lockspan-driver
	LOCKSPAN_LONG=1 RUST_PROFILE=optimised $(call behaviour,rust,all,cases store)
	$(call behaviour,$(filter-out rust,$(ALL_DRIVERS)),,cases)
	@# One setup at a time: several clusters at once starve each other on two cores.
	$(call behaviour,all,all,mixed) --test-threads 3
