# The Kotlin package. Tests and workers run on target/kotlin/PROFILE/lockspan-kotlin.jar.

KOTLIN_SOURCES := $(shell find kotlin/src tests/drivers/kotlin examples/demo/kotlin \
	bench/workers/kotlin -name '*.kt')
KOTLIN_FORMATTED := $(KOTLIN_SOURCES) $(shell find java/*/src -name '*.kt')
QUICK_JVM := -XX:+UseSerialGC -XX:TieredStopAtLevel=1
KOTLIN_MVN := MAVEN_OPTS="$$MAVEN_OPTS $(QUICK_JVM)" mvn -B -q -f kotlin/pom.xml
KTFMT_JAR := target/kotlin/tools/ktfmt-0.59-with-dependencies.jar
KTFMT := java $(QUICK_JVM) -jar $(KTFMT_JAR) --kotlinlang-style
# The resource directory in which JNA searches for the native library.
JNA_PLATFORM := $(shell uname -sm | tr 'A-Z _' 'a-z--' | sed s/arm64/aarch64/)
# The build that the tests and the driver use.
export KOTLIN_PROFILE ?= debug
KOTLIN_RUN := kotlin/run $(KOTLIN_PROFILE)

.PHONY: driver-kotlin demo-kotlin bench-worker-kotlin lint-kotlin test-kotlin test-all-kotlin dist-kotlin

lint:: lint-kotlin
test:: test-kotlin
test-all:: test-all-kotlin
dist:: dist-kotlin

# The only compiler invocation. Warnings are errors.
target/kotlin/compiled: kotlin/pom.xml docs/kotlin.md $(KOTLIN_SOURCES) $(UNIFFI_GENERATED)
	rm -rf $(@D)/build
	mkdir -p $(@D)/manual
	tools/doc-example kotlin docs/kotlin.md >$(@D)/manual/Example.kt
	$(KOTLIN_MVN) test-compile dependency:copy-dependencies
	touch $@

target/kotlin/debug/lockspan-kotlin.jar target/kotlin/release/lockspan-kotlin.jar: \
		target/kotlin/%/lockspan-kotlin.jar: target/%/$(UNIFFI_LIBRARY) target/kotlin/compiled
	mkdir -p $(@D)/native/$(JNA_PLATFORM)
	cp $< $(@D)/native/$(JNA_PLATFORM)
	$(KOTLIN_MVN) -Dcargo.profile=$* resources:resources jar:jar
	cp target/kotlin/build/lockspan-kotlin-$(VERSION).jar $@

driver-kotlin: target/kotlin/$(KOTLIN_PROFILE)/lockspan-kotlin.jar
demo-kotlin: target/kotlin/debug/lockspan-kotlin.jar
bench-worker-kotlin: target/kotlin/$(or $(BENCH_PROFILE),release)/lockspan-kotlin.jar

KOTLIN_STAGE := target/kotlin/dist/native
# JNA has one directory for glibc and musl. The first in order, glibc, is used.
kotlin-library = test -e $(KOTLIN_STAGE)/$(call jna-platform,$(1)) || \
	cp -R $(NATIVE)/$(1)/uniffi $(KOTLIN_STAGE)/$(call jna-platform,$(1))

dist-kotlin: dist-native $(NOTICES) $(UNIFFI_GENERATED)
	rm -rf dist/kotlin target/kotlin/dist
	mkdir -p dist/kotlin $(KOTLIN_STAGE)/META-INF
	cp $(NOTICES) $(KOTLIN_STAGE)/META-INF
	$(call for-targets,kotlin-library)
	$(KOTLIN_MVN) -Pdist $(DEPLOY_TO_DIST) deploy
	cp target/kotlin/dist/build/lockspan-kotlin-$(VERSION).jar dist/kotlin

$(KTFMT_JAR):
	$(KOTLIN_MVN) dependency:copy -Dartifact=com.facebook:ktfmt:0.59:jar:with-dependencies \
		-DoutputDirectory=$(CURDIR)/$(@D)

# Types are checked by the compiler, in `make test`.
lint-kotlin: $(KTFMT_JAR)
	@$(KTFMT) --dry-run --set-exit-if-changed $(KOTLIN_FORMATTED)

fmt:: $(KTFMT_JAR)
	@$(KTFMT) $(KOTLIN_FORMATTED)

# Runs the package's tests on each of the given server topologies.
kotlin-run = for setup in $(1); do echo "Kotlin on $$setup"; target/debug/lockspan-servers run $$setup -- \
	$(KOTLIN_RUN) org.junit.runner.JUnitCore io.lockspan.kotlin.LockTest io.lockspan.kotlin.ProcessTest \
	io.lockspan.kotlin.ElectionTest || exit; done

test-kotlin: driver-kotlin
	cargo build --locked -p lockspan-servers
	LOCKSPAN_URL=memory:// $(KOTLIN_RUN) ExampleKt
	$(call kotlin-run,local)
	target/debug/lockspan-servers run redis -- \
		$(KOTLIN_RUN) org.junit.runner.JUnitCore io.lockspan.kotlin.CredentialsTest
	$(call behaviour,kotlin,local)

test-all-kotlin: driver-kotlin
	cargo build --locked -p lockspan-servers
	$(call kotlin-run,redis zookeeper postgres etcd)
