# The Ruby gem. Tests and workers run on a copy installed in target/ruby/PROFILE/gems.

RUBY_SOURCES := ruby tests/drivers/ruby/driver.rb examples/demo/ruby/worker.rb bench/workers/ruby/worker.rb
RUBOCOP := rubocop --config ruby/.rubocop.yml --cache false --format quiet
# The build that the tests and the driver use.
export RUBY_PROFILE ?= debug
RUBY_INSTALLED := target/ruby/$(RUBY_PROFILE)/installed
# The final colon keeps the default path, which has ffi.
WITH_GEM := env GEM_PATH=target/ruby/$(RUBY_PROFILE)/gems:

.PHONY: driver-ruby demo-ruby bench-worker-ruby lint-ruby test-ruby test-all-ruby dist-ruby ruby-tools

lint:: lint-ruby
test:: test-ruby
test-all:: test-all-ruby
dist:: dist-ruby

ruby-tools:
	tools/provide ruby

target/ruby/debug/installed target/ruby/release/installed: target/ruby/%/installed: \
		target/%/$(UNIFFI_LIBRARY) $(UNIFFI_GENERATED) ruby/lockspan.gemspec \
		$(shell find ruby/lib ruby/sig -type f) | ruby-tools
	rm -rf $(@D)
	mkdir -p $(@D)/source
	cp -R ruby/lib ruby/sig ruby/lockspan.gemspec LICENSE $(@D)/source
	cp $< target/uniffi/lockspan_ffi.rb $(@D)/source/lib/lockspan
	cd $(@D)/source && gem build --silent lockspan.gemspec
	gem install --silent --local --ignore-dependencies --no-document --install-dir $(@D)/gems $(@D)/source/*.gem
	touch $@

driver-ruby: $(RUBY_INSTALLED)
demo-ruby: target/ruby/debug/installed
bench-worker-ruby: target/ruby/$(or $(BENCH_PROFILE),release)/installed

define ruby-gem
rm -rf target/dist/gem && mkdir -p target/dist/gem
cp -R ruby/lib ruby/sig ruby/lockspan.gemspec $(NOTICES) target/dist/gem
cp docs/ruby.md target/dist/gem/README.md
cp $(NATIVE)/$(1)/uniffi/* target/uniffi/lockspan_ffi.rb target/dist/gem/lib/lockspan
cd target/dist/gem && GEM_PLATFORM=$(call gem-platform,$(1)) gem build --silent lockspan.gemspec
mv target/dist/gem/*.gem dist/ruby
endef
ruby-gem-if-any = $(if $(call gem-platform,$(1)),$(ruby-gem))

dist-ruby: dist-native $(NOTICES) $(UNIFFI_GENERATED) ruby-tools
	rm -rf dist/ruby
	mkdir -p dist/ruby
	$(call for-targets,ruby-gem-if-any)

lint-ruby:
	tools/provide ruby rubocop
	$(RUBOCOP) $(RUBY_SOURCES)
	ruby -e 'load Gem.bin_path("rbs", "rbs")' -- -I ruby/sig validate --silent

fmt::
	tools/provide ruby rubocop
	$(RUBOCOP) --autocorrect $(RUBY_SOURCES)

# Runs the gem's tests on each of the given server topologies.
ruby-run = for setup in $(1); do echo "Ruby on $$setup"; target/debug/lockspan-servers run $$setup -- \
	$(WITH_GEM) ruby -r./ruby/test/api_test -r./ruby/test/options_test ruby/test/hazards_test.rb || exit; done

test-ruby: driver-ruby
	cargo build --locked -p lockspan-servers
	tools/doc-example ruby docs/ruby.md >target/ruby/example.rb
	LOCKSPAN_URL=memory:// $(WITH_GEM) ruby target/ruby/example.rb
	LOCKSPAN_URL=memory:// $(WITH_GEM) RBS_TEST_TARGET='Lockspan::*' RBS_TEST_OPT='-I ruby/sig' \
		RBS_TEST_LOGLEVEL=error ruby -rrbs/test/setup ruby/test/api_test.rb
	$(call ruby-run,redis)
	target/debug/lockspan-servers run redis -- $(WITH_GEM) ruby ruby/test/credentials_test.rb
	$(call behaviour,ruby,local)

test-all-ruby: driver-ruby
	cargo build --locked -p lockspan-servers
	$(call ruby-run,local zookeeper postgres etcd)
	LOCKSPAN_URL=memory:// LOCKSPAN_INTERRUPTS=10003 $(WITH_GEM) ruby ruby/test/hazards_test.rb -n /signal_handler/
