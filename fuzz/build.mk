.PHONY: fuzz lint-fuzz

lint:: lint-fuzz

FUZZ_SECONDS ?= 30
FUZZ_TARGETS ?= $(notdir $(wildcard fuzz/seeds/*))

# The workspace's versions and build directory are reused, so that only the core is compiled again.
fuzz:
	cp Cargo.lock fuzz/
	RUSTC_WRAPPER=$(CURDIR)/fuzz/instrument cargo build --manifest-path fuzz/Cargo.toml --target-dir target
	for name in $(FUZZ_TARGETS); do mkdir -p fuzz/corpus/$$name fuzz/artifacts/$$name; \
		target/debug/$$name -max_total_time=$(FUZZ_SECONDS) -timeout=20 -verbosity=0 -print_final_stats=1 \
		-artifact_prefix=fuzz/artifacts/$$name/ fuzz/corpus/$$name fuzz/seeds/$$name || exit; done

lint-fuzz:
	rustfmt --check --edition 2024 fuzz/fuzz_targets/*.rs
