# The Java packages. `target/java/PROFILE/` gets the main jar, which the programs here run on.

.PHONY: driver-java demo-java test-java test-all-java lint-java fmt-java dist-java \
	java-jar-debug java-jar-release java-test-tools

MVN := mvn -B -q -f java/pom.xml
MVN_DEBUG := $(MVN) -Dcargo.profile=debug
JAVAC := javac -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -Xlint:all,-try,-path,-classfile -proc:none -Werror
JAVA_DIRECTORIES := java tests/drivers/java tests/interop examples/demo/java bench/workers/java
JAVA_SOURCES = $(shell find $(wildcard $(JAVA_DIRECTORIES)) -name target -prune -o -name '*.java' -print)
JAVA_FORMATTER := target/java/tools/google-java-format-1.28.0-all-deps.jar
FORMAT_JAVA := java -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -jar $(JAVA_FORMATTER)

lint:: lint-java
fmt:: fmt-java
test:: test-java
test-all:: test-all-java
dist:: dist-java
clean::
	rm -rf java/*/target

# Maven starts only if the native library or a source has changed.
java-jar-debug java-jar-release: java-jar-%:
	bindings/java/bundle $* $(CURDIR)/target/java/native-$*
	@$(MAKE) --no-print-directory target/java/$*/lockspan.jar

target/java/%/lockspan.jar: java/pom.xml java/lockspan/pom.xml \
		$(shell find java/lockspan/src/main -type f) $(wildcard target/java/native-*/io/lockspan/native/*/*)
	$(MVN) -Dcargo.profile=$* -Dmaven.test.skip -pl lockspan -am package
	mkdir -p $(@D)
	cp java/lockspan/target/lockspan-$(VERSION).jar $@

driver-java: java-jar-debug
	$(JAVAC) -cp 'target/java/debug/*' -d target/drivers/java tests/drivers/java/Driver.java

demo-java: java-jar-debug
	$(JAVAC) -cp 'target/java/debug/*' -d target/demo/java examples/demo/java/Worker.java

java-test-tools: java-jar-debug
	cargo build --quiet --locked -p lockspan-servers

test-java: java-test-tools driver-java
	$(MVN_DEBUG) test
	$(call behaviour,java,local)

# To use JDKs that are already installed, set JDK_OLDEST (8) and JDK_NEWEST (25 or later).
JDK_OLDEST ?= $(CURDIR)/target/java/jdk-8
JDK_NEWEST ?= $(CURDIR)/target/java/jdk-25

test-all-java: java-test-tools $(JDK_OLDEST) $(JDK_NEWEST)
	$(MVN_DEBUG) test -Pcoroutines -Dgroups=long -DexcludedGroups=none -Djdk.oldest=$(JDK_OLDEST) -Djdk.newest=$(JDK_NEWEST)
	@# Maven would reuse tests that were compiled against the other version of ShedLock.
	rm -rf java/lockspan-spring/target/test-classes
	trap 'rm -rf java/lockspan-spring/target/test-classes' EXIT; \
		$(MVN_DEBUG) test -pl lockspan-spring -am -Pboot4 -Dtest='io.lockspan.spring.*Test'

$(CURDIR)/target/java/jdk-%:
	micromamba create -q -y -r $(CURDIR)/target/tools-cache -p $@ -c conda-forge openjdk=$*

$(JAVA_FORMATTER):
	$(MVN) -N org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy -DoutputDirectory=$(CURDIR)/$(@D) \
		-Dartifact=com.google.googlejavaformat:google-java-format:1.28.0:jar:all-deps

# The compiler is the linter: every warning, and every error in a Javadoc comment, is an error.
lint-java: $(JAVA_FORMATTER) driver-java demo-java
	@$(FORMAT_JAVA) --dry-run --set-exit-if-changed $(JAVA_SOURCES)
	mvn -B -Dorg.slf4j.simpleLogger.defaultLogLevel=warn -f java/pom.xml -Plint test-compile

fmt-java: $(JAVA_FORMATTER)
	@$(FORMAT_JAVA) --replace $(JAVA_SOURCES)

# Resources for the profile `dist`: `all` goes in every jar, and each other directory in its module's jar.
JAVA_STAGE := target/dist/java
java-library = cp -R $(NATIVE)/$(1)/jni $(JAVA_STAGE)/lockspan/io/lockspan/native/$(1)

dist-java: dist-native $(NOTICES)
	rm -rf dist/java java/target/dist java/*/target/dist $(JAVA_STAGE)
	mkdir -p dist/java $(JAVA_STAGE)/all/META-INF $(JAVA_STAGE)/lockspan/META-INF \
		$(JAVA_STAGE)/lockspan/io/lockspan/native
	cp LICENSE $(JAVA_STAGE)/all/META-INF
	cp $(NATIVE)/THIRD-PARTY-NOTICES $(JAVA_STAGE)/lockspan/META-INF
	$(call for-targets,java-library)
	$(MVN) -Pdist $(DEPLOY_TO_DIST) deploy
	cp java/lockspan*/target/dist/lockspan*-$(VERSION).jar dist/java
