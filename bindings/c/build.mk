# The C library and its C++ wrapper. Tests and workers build against a tree installed in target/c/.

PREFIX ?= /usr/local
# tools/provide installs here the tools that it cannot install system-wide.
export PATH := $(CURDIR)/target/tools/bin:$(PATH)

C_WARNINGS := -Wall -Wextra -Wshadow -Werror
C_SANITIZERS := -g -fsanitize=address,undefined -fno-sanitize-recover=all
C_SOURCES := bindings/c/include/lockspan.hpp $(wildcard bindings/c/include/lockspan/*.hpp \
	bindings/c/tests/*.[ch] bindings/c/tests/*.cpp tests/drivers/c/*.cpp examples/demo/c/*.c bench/workers/c/*.c)
C_TESTS := $(addprefix target/c/,api queue process unload wrapper)
C_BUILT := $(or $(CARGO_TARGET_DIR),target)
# The installed tree that the tests and the driver use. dist/c checks the release build.
C_TREE ?= target/c/debug
c-link = -I$(1)/include -L$(1)/lib -Wl,-rpath,$(abspath $(1))/lib -llockspan -pthread

.PHONY: c-debug c-release c-tests driver-c demo-c bench-worker-c lint-c test-c test-all-c \
	dist-c install install-c generator

lint:: lint-c
test:: test-c
test-all:: test-all-c
dist:: dist-c
install:: install-c

generator:
	cargo build --locked -p lockspan-generate

c-debug c-release: c-%:
	cargo build --locked -p lockspan-c $(if $(filter release,$*),--release)
	bindings/c/package/install $(C_BUILT)/$* target/c/$*

define c-archive
$(call archive,lockspan-c-$(VERSION)-$(1),$(NATIVE)/$(1)/c)
$(if $(filter $(HOST),$(1)),rm -rf dist/c && cp -RP $(NATIVE)/$(1)/c dist)
endef

dist-c: dist-native $(NOTICES)
	$(call for-targets,c-archive)

install-c: c-$(DIST_PROFILE)
	bindings/c/package/install $(C_BUILT)/$(DIST_PROFILE) "$(DESTDIR)$(PREFIX)"

lint-c: generator
	tools/provide clang-format
	target/debug/lockspan-generate header | diff -u bindings/c/include/lockspan.h -
	clang-format --dry-run -Werror $(C_SOURCES)
	$(CC) $(C_WARNINGS) -fsyntax-only -Ibindings/c/include $(filter %.c,$(C_SOURCES))
	$(CXX) -std=c++17 -pedantic $(C_WARNINGS) -fsyntax-only -Ibindings/c/include -x c++ \
		bindings/c/include/lockspan.hpp

fmt:: generator
	tools/provide clang-format
	target/debug/lockspan-generate header >bindings/c/include/lockspan.h
	clang-format -i $(C_SOURCES)

driver-c: c-debug
	$(CXX) -std=c++17 $(C_WARNINGS) tests/drivers/c/driver.cpp $(call c-link,$(C_TREE)) -o target/c/driver

demo-c: c-debug
	$(CC) $(C_WARNINGS) examples/demo/c/worker.c $(call c-link,target/c/debug) -o target/c/demo

bench-worker-c: c-$(or $(BENCH_PROFILE),release)
	$(CC) -O2 $(C_WARNINGS) bench/workers/c/worker.c $(call c-link,target/c/$(<:c-%=%)) -o target/c/bench-$(<:c-%=%)

c-tests: c-debug
	cargo build --locked -p lockspan-servers
	$(CC) $(C_WARNINGS) $(C_SANITIZERS) bindings/c/tests/api.c $(call c-link,$(C_TREE)) -o target/c/api
	$(CC) $(C_WARNINGS) $(C_SANITIZERS) bindings/c/tests/queue.c $(call c-link,$(C_TREE)) -o target/c/queue
	$(CXX) -std=c++17 $(C_WARNINGS) $(C_SANITIZERS) bindings/c/tests/wrapper.cpp $(call c-link,$(C_TREE)) -o target/c/wrapper
	$(CXX) -std=c++17 $(C_WARNINGS) $(C_SANITIZERS) bindings/c/tests/credentials.cpp $(call c-link,$(C_TREE)) -o target/c/credentials
	$(CC) $(C_WARNINGS) bindings/c/tests/process.c $(call c-link,$(C_TREE)) -o target/c/process
	$(CC) $(C_WARNINGS) bindings/c/tests/unload.c -I$(C_TREE)/include -ldl -o target/c/unload

# Runs the C tests on each of the given server topologies.
c-run = for setup in $(1); do echo "C on $$setup"; target/debug/lockspan-servers run $$setup -- \
	sh -ec 'for test in $(C_TESTS); do $$test $(C_TREE)/lib/liblockspan.so; done' || exit; done

test-c: c-tests driver-c
	cargo test --locked -p lockspan-c
	tools/provide pkg-config cmake
	bindings/c/tests/package $(C_TREE) target/c/consumer-$(notdir $(C_TREE))
	$(call c-run,local)
	target/debug/lockspan-servers run redis -- target/c/credentials
	$(call behaviour,c,local)

test-all-c: c-tests
	$(call c-run,redis zookeeper postgres etcd)
