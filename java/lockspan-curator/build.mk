.PHONY: test-oldest-curator

test-all:: test-oldest-curator

# The classes that were compiled against the latest Curator, run with the oldest that they support.
test-oldest-curator: java-test-tools
	$(MVN_DEBUG) -pl lockspan-curator -am compile
	$(MVN_DEBUG) -pl lockspan-curator -am test -Dmaven.main.skip -Dcurator.version=4.3.0 \
		-DexcludedGroups=new-curator -Dtest='io.lockspan.curator.*Test' -Dsurefire.failIfNoSpecifiedTests=false
