#!/bin/sh
# Runs each test program on the private store, a shared store and a Redis server of its own.
# $RUNNER, if set, is a command to run them under.
set -eu

folder=$(mktemp -d)
server=${RLIMIT_TEST_SERVER:-$(command -v valkey-server || command -v redis-server)}
"$server" --port 0 --unixsocket "$folder/socket" --save '' --dir "$folder" >"$folder/log" &
trap 'kill $!; wait; rm -rf "$folder"' EXIT
trap 'exit 1' INT TERM
timeout 60 sh -c 'until [ -S "$0" ]; do sleep 0.05; done' "$folder/socket" || { cat "$folder/log"; exit 1; }

for program; do
    for store in ${STORES:-memory "shared:$folder?timeout=60s" "redis+unix://$folder/socket?timeout=60s"}; do
        timeout 600 ${RUNNER:-} "$program" "$store"
    done
    echo "ok: ${program##*/}"
done
