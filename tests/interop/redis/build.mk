# Redis against its other clients, and under its own faults. The module `slow` runs in test-all.

.PHONY: test-redis test-all-redis redis-peers

test:: test-redis
test-all:: test-all-redis

REDIS_PEERS := $(CURDIR)/target/redis-peers
TEST_REDIS := LOCKSPAN_REDIS_PEERS=$(REDIS_PEERS) cargo test --locked -p lockspan-redis-tests

redis-peers: $(REDIS_PEERS)/python $(REDIS_PEERS)/java/RedissonPeer.class

$(REDIS_PEERS)/python:
	python3 -m pip install --quiet --target $@ redis==8.2.1 python-redis-lock==4.0.1

$(REDIS_PEERS)/java/RedissonPeer.class: tests/interop/redis/peers/pom.xml tests/interop/redis/peers/RedissonPeer.java
	mvn -B -q -f $< org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies -DoutputDirectory=$(@D)
	$(JAVAC) -cp '$(@D)/*' -d $(@D) $(filter %.java,$^)

test-redis: redis-peers
	$(TEST_REDIS) -- --test-threads 6 --skip slow::

test-all-redis: redis-peers
	$(TEST_REDIS) --profile optimised -- --nocapture slow::
