#!/bin/sh
# Compiles and runs every C and C++ block of README.md and docs/. The arguments are flags that find the library.
set -eu

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
awk -v folder="$folder" '
    /^ *```(c|cpp)$/ { sub(/ *```/, ""); block = folder "/" ++n "." $0; print "#line", FNR + 1, "\"" FILENAME "\"" >block; next }
    /^ *```/ { block = "" }
    block { print >block }
' README.md docs/*.md

for block in "$folder"/*.c "$folder"/*.cpp; do
    case $block in
        *.c) compiler="${CC:-cc} -std=gnu99" ;;
        *) compiler="${CXX:-c++} -std=c++17" ;;
    esac
    $compiler -Wall -Wextra -pedantic -Werror "$block" "$@" -o "$folder/program"
    timeout 60 "$folder/program" >"$folder/output" || { cat "$folder/output"; echo "failed: $(head -1 "$block")"; exit 1; }
done
echo "ok: $(ls "$folder"/*.c "$folder"/*.cpp | wc -l) blocks of the docs"
