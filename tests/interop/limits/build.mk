.PHONY: test-limits
test:: test-limits

test-limits:
	cargo test --locked -p lockspan-limits-tests

.PHONY: test-all-limits
test-all:: test-all-limits

test-all-limits:
	cargo test --locked -p lockspan -p lockspan-bridge --features lockspan/fuzzing --lib simulation::overload -- --ignored
	cargo test --locked --profile optimised -p lockspan-limits-tests --test overload -- --ignored --nocapture --test-threads 1
