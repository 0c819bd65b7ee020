# The HTTP helpers. Their tests start uvicorn, gunicorn, nginx and Redis on this machine.

.PHONY: nginx wrk test-http test-http-data bench-http

nginx wrk:
	@if PATH="$$PATH:/usr/sbin" command -v $@ >/dev/null; then :; \
	elif command -v apt-get >/dev/null; then \
		sudo=$$([ "$$(id -u)" = 0 ] || echo sudo); $$sudo apt-get update && $$sudo apt-get install -y $@; \
	else echo "Install $@." >&2; exit 1; fi

test-http: python nginx redis-server
	.venv/bin/python -m pytest -q bindings/python/tests/http

test-http-data: python
	.venv/bin/python -m pytest -q -m data bindings/python/tests/http

bench-http: python .venv/bench.group wrk
	.venv/bin/python benches/python/http_overhead.py
	.venv/bin/python benches/python/http_load.py
