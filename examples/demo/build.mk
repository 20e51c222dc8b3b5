demo:
	@MAKE='$(MAKE)' examples/demo/run

.PHONY: test-demo
test:: test-demo
test-demo: ruby-tools
	@$(MAKE) --no-print-directory demo LANGUAGES=all
