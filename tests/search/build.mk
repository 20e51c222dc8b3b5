# The systematic search. tests/search/README.md lists its variables.

.PHONY: search test-search test-all-search

test:: test-search
test-all:: test-all-search

SEARCH_DRIVER = $(or $(DRIVER),rust)
SEARCH = cargo run --locked -p lockspan-search --

search: driver-$(SEARCH_DRIVER)
	$(SEARCH) --driver $(SEARCH_DRIVER) $(if $(SEED),--seed $(SEED)) \
		$(addprefix --only ,$(ONLY)) $(addprefix --case ,$(CASE))

test-search: driver-rust
	cargo test --locked -p lockspan-search --lib
	$(SEARCH) --seed 1

test-all-search: driver-rust released
	cargo test --locked -p lockspan-search --test released -- --test-threads 1
	cargo build --locked --profile optimised -p lockspan-driver -p lockspan-search
	RUST_PROFILE=optimised target/optimised/lockspan-search
