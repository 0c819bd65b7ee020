# Other systems, built and tested from x86-64 Linux. docs/platforms.md says what each target proves.

# Toolchains and foreign Pythons. Several checkouts can share one folder.
RLIMIT_CROSS ?= $(CURDIR)/target/toolchains
CROSS := $(RLIMIT_CROSS)
CROSS_RUST := 1.94.0
# Later ones ask WMI about the machine, which Wine 8.0 cannot answer.
CROSS_PYTHON := 3.11
CROSS_BUILD := $(CURDIR)/target/cross

ARM := aarch64-unknown-linux-gnu
MACOS := aarch64-apple-darwin
MUSL := x86_64-unknown-linux-musl
WINDOWS := x86_64-pc-windows-gnu
WINDOWS_MSVC := x86_64-pc-windows-msvc

CROSS_ENV := env -u CONDA_PREFIX PATH="$(CROSS)/rust/bin:$(CROSS)/venv/bin:$$PATH" CARGO_TARGET_DIR="$(CROSS_BUILD)" \
	RUSTC_BOOTSTRAP=1 CARGO_PROFILE_DEV_DEBUG=0 CARGO_INCREMENTAL=0
# conda-forge has no standard library for musl or MinGW, so cargo builds those.
BUILD_STD := CARGO_UNSTABLE_BUILD_STD=std,panic_unwind
ARM_ROOT := /usr/aarch64-linux-gnu
QEMU := qemu-aarch64 -L $(ARM_ROOT)
CROSS_PIP := "$(CROSS)/venv/bin/pip" --quiet --disable-pip-version-check
FOREIGN_PACKAGES := --python-version $(CROSS_PYTHON) --only-binary :all: --no-compile pytest pytest-timeout
WINE_ENV := WINEPREFIX="$(CROSS)/wine" WINEDEBUG=-all

.PHONY: test-platforms test-windows test-arm test-musl test-portable check-macos check-msvc lint-workflow \
	cross-tools arm-tools musl-tools windows-tools

test-platforms: test-portable test-windows test-arm test-musl check-macos lint-workflow

WHEEL_TESTS = $(shell cat tools/wheel_tests.txt)
CORE_TESTS := --package librlimit --lib --test core --test shared

# The portable timers, wake-ups and file calls, which macOS and Windows use, on this machine.
test-portable: redis-server
	cargo test --features portable $(CORE_TESTS) --test redis_store

# Windows, under Wine

WINDOWS_CARGO := $(CROSS_ENV) $(BUILD_STD) $(WINE_ENV) CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine
WINDOWS_BUILD := build/windows
WINE_PREFIX := $(CROSS)/wine/drive_c/windows/system32/bcryptprimitives.dll

.PHONY: test-windows-rust test-windows-c test-windows-python
test-windows: check-msvc test-windows-rust test-windows-c test-windows-python

test-windows-rust: windows-tools $(WINE_PREFIX)
	$(WINDOWS_CARGO) cargo test --target $(WINDOWS) $(CORE_TESTS)

# The library is installed by CMake, and the example finds it there.
test-windows-c: windows-tools $(WINE_PREFIX)
	rm -rf $(WINDOWS_BUILD)/c
	$(WINDOWS_CARGO) cmake -S . -B $(WINDOWS_BUILD)/c/library $(MINGW) -DRLIMIT_CARGO_TARGET=$(WINDOWS) \
		-DRLIMIT_CARGO_PROFILE=dev -DRLIMIT_CARGO_TARGET_DIR="$(CROSS_BUILD)"
	$(WINDOWS_CARGO) cmake --build $(WINDOWS_BUILD)/c/library
	cmake --install $(WINDOWS_BUILD)/c/library --prefix $(WINDOWS_BUILD)/c/prefix
	cmake -S tools/c_example -B $(WINDOWS_BUILD)/c/example $(MINGW) -DCMAKE_PREFIX_PATH="$(CURDIR)/$(WINDOWS_BUILD)/c/prefix"
	cmake --build $(WINDOWS_BUILD)/c/example
	$(WINE_ENV) WINEPATH="$(CURDIR)/$(WINDOWS_BUILD)/c/prefix/bin" ctest --test-dir $(WINDOWS_BUILD)/c/example --output-on-failure

MINGW := --log-level=WARNING -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc \
	-DCMAKE_CROSSCOMPILING_EMULATOR=wine
# Wine's Python does not start unless its standard streams are pipes or a terminal.
on_pipes = bash -o pipefail -c 'true | $1 2>&1 | cat'
WINE_PYTHON := PYTHONDONTWRITEBYTECODE= $(WINE_ENV) wine "$(CROSS)/python-windows/python.exe"

test-windows-python: wheel-windows redis-server $(CROSS)/python-windows/installed
	$(call on_pipes,$(WINE_PYTHON) -m pip install --quiet --no-index --no-compile --no-warn-script-location --force-reinstall dist/*win_amd64.whl)
	$(call on_pipes,$(PYTHON) tools/with_redis.py env $(WINE_PYTHON) -m pytest -q -rs $(WHEEL_TESTS))

# ARM, under qemu

# qemu runs out of memory in tests that fork or start many threads. The others here are slow, and test nothing of ARM.
NOT_UNDER_QEMU := forks:: threads:: eviction:: promises::shared promises::stores_agree
ARM_BUILD := $(CURDIR)/build/arm

.PHONY: test-arm-rust test-arm-python
test-arm: test-arm-rust test-arm-python

ARM_TEST := $(CROSS_ENV) CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="$(QEMU)" RLIMIT_TEST_RUNNER="$(QEMU)" \
	cargo test --target $(ARM) --package librlimit

test-arm-rust: arm-tools
	$(ARM_TEST) --lib --test core -- $(addprefix --skip=,$(NOT_UNDER_QEMU))
	$(ARM_TEST) --test shared -- spawned::

# The script stands in for the interpreter, so that a test can start another. `command` needs an installed script.
test-arm-python: wheel-arm redis-server $(CROSS)/python-arm/installed
	rm -rf "$(ARM_BUILD)"
	$(CROSS_PIP) install --platform manylinux2014_aarch64 --target "$(ARM_BUILD)" $(FOREIGN_PACKAGES) dist/*manylinux*aarch64.whl
	printf '#!/bin/sh\nexec $(QEMU) -0 "$$0" "$(CROSS)/python-arm/bin/python$(CROSS_PYTHON)" "$$@"\n' >"$(ARM_BUILD)/python"
	chmod +x "$(ARM_BUILD)/python"
	PYTHONDONTWRITEBYTECODE= PYTHONHOME="$(CROSS)/python-arm" PYTHONPATH="$(ARM_BUILD)" "$(ARM_BUILD)/python" -m pytest -q -k 'not command' \
		$(addprefix bindings/python/tests/,test_cases.py test_platforms.py test_waiting.py::test_the_interpreter_exits_cleanly_while_daemon_threads_wait)

# musl, on Debian's own: Zig would link its copy statically, with another allocator.

test-musl: musl-tools
	$(CROSS_ENV) $(BUILD_STD) CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_RUSTFLAGS="-Ctarget-feature=-crt-static -Clink-arg=-dynamic" \
		cargo-zigbuild test --target $(MUSL) $(CORE_TESTS)

# The threaded tests under ThreadSanitizer, which needs a standard library that is built for it. It cannot follow a fork.
NOT_UNDER_TSAN := child fork eight_processes a_killed_holder needs_no_other_thread

.PHONY: test-tsan
test-tsan: cross-tools redis-server
	$(CROSS_ENV) $(BUILD_STD) CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUSTFLAGS=-Zsanitizer=thread \
		TSAN_OPTIONS=suppressions="$(CURDIR)/tests/tsan.supp" CARGO_TARGET_DIR="$(CROSS_BUILD)/tsan" \
		cargo test --no-fail-fast --target x86_64-unknown-linux-gnu \
		--test core --test redis_store -- threads:: waiting permits:: async_verbs:: load:: tasks:: waiters:: \
		$(addprefix --skip=,$(NOT_UNDER_TSAN))

# What nothing here can run

# `make dist` links the Python module.
check-macos: cross-tools
	$(CROSS_ENV) cargo-zigbuild clippy --target $(MACOS) --package librlimit --features capi --lib --test core --test shared \
		-- -D warnings
	$(CROSS_ENV) cargo-zigbuild build --target $(MACOS) --package librlimit-capi
	"$(CROSS)/venv/bin/python" -m ziglang cc -target aarch64-macos -Iinclude examples/c/batches.c \
		"$(CROSS_BUILD)/$(MACOS)/debug/librlimit.dylib" -o "$(CROSS_BUILD)/$(MACOS)/debug/batches"

# Without Redis, since ring's C needs Microsoft's compiler.
check-msvc: cross-tools
	$(CROSS_ENV) cargo clippy --target $(WINDOWS_MSVC) --package librlimit --no-default-features --features capi,shared -- -D warnings

lint-workflow: $(CROSS)/actionlint/installed
	"$(<D)/bin/actionlint" .github/workflows/*.yml

# Toolchains

# $(call conda,PACKAGES) makes the target's folder an environment with these packages of conda-forge.
conda = @command -v micromamba >/dev/null || { echo "Install micromamba, which is to fetch $1." >&2; exit 1; }; \
	echo "Installing $1 into $(@D)."; rm -rf "$(@D)"; \
	MAMBA_ROOT_PREFIX="$${MAMBA_ROOT_PREFIX:-$(CROSS)/mamba}" micromamba create -y -q -p "$(@D)" -c conda-forge $1

$(CROSS)/rust/$(CROSS_RUST).installed:
	$(call conda,$(addsuffix =$(CROSS_RUST),rust rust-src $(addprefix rust-std-,$(ARM) $(MACOS) $(WINDOWS_MSVC))))
	touch $@

$(CROSS)/venv/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check 'maturin[zig]>=1.9.4,<2' cargo-zigbuild
	touch $@

cross-tools: $(CROSS)/rust/$(CROSS_RUST).installed $(CROSS)/venv/installed

arm-tools: cross-tools
	$(call debian,qemu-aarch64 aarch64-linux-gnu-gcc,qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross)

musl-tools: cross-tools
	$(call debian,musl-gcc,musl-tools)

windows-tools: cross-tools
	$(call debian,x86_64-w64-mingw32-gcc wine cmake,gcc-mingw-w64-x86-64-win32 wine wine64 cmake)

$(WINE_PREFIX): | windows-tools
	$(WINE_ENV) wineboot --init
	x86_64-w64-mingw32-gcc -shared -o $@ tools/wine/process_prng.c -ladvapi32

$(CROSS)/python-windows/installed: | $(WINE_PREFIX)
	$(call conda,--platform win-64 python=$(CROSS_PYTHON))
	$(CROSS_PIP) install --platform win_amd64 --target "$(@D)/Lib/site-packages" --upgrade $(FOREIGN_PACKAGES) \
		colorama pip tzdata
	touch $@

$(CROSS)/python-arm/installed:
	$(call conda,--platform linux-aarch64 python=$(CROSS_PYTHON))
	touch $@

$(CROSS)/actionlint/installed:
	$(call conda,actionlint)
	touch $@
