# The Redis store's tests start servers of their own: $RLIMIT_TEST_SERVER, or else the first of valkey-server and
# redis-server on PATH. Where there is none, one is installed from conda-forge under target/, or from Debian.
VALKEY_PREFIX := $(CURDIR)/target/valkey
export PATH := $(PATH):$(VALKEY_PREFIX)/bin:/usr/sbin

.PHONY: redis-server debian-redis nutcracker bench-redis

redis-server:
	@if [ -n "$$RLIMIT_TEST_SERVER" ]; then "$$RLIMIT_TEST_SERVER" --version; \
	elif command -v valkey-server || command -v redis-server; then :; \
	elif command -v micromamba >/dev/null; then \
		echo "Installing Valkey into $(VALKEY_PREFIX). micromamba keeps its downloads outside the checkout."; \
		micromamba create -y -q -p "$(VALKEY_PREFIX)" -c conda-forge valkey-server; \
	else $(MAKE) --no-print-directory debian-redis; fi

debian-redis:
	$(call debian,redis-server,redis-server)

# The sharding proxy that tests/redis_store/proxy.rs runs.
nutcracker:
	$(call debian,nutcracker,nutcracker)

test-rust: nutcracker
test-python bench-python: redis-server

bench-redis: redis-server python .venv/bench.group
	.venv/bin/python benches/python/redis_store.py
