# Fuzzing whatever reads text or files from outside. It needs cargo-fuzz (`cargo install --locked cargo-fuzz`).

FUZZ_SECONDS ?= 120
FUZZ_TARGETS := $(patsubst fuzz/fuzz_targets/%.rs,fuzz-%,$(wildcard fuzz/fuzz_targets/*.rs))

.PHONY: fuzz $(FUZZ_TARGETS)

fuzz: $(FUZZ_TARGETS)

fuzz-logs: FUZZ_OPTIONS := -close_fd_mask=3
fuzz-shared_file fuzz-old_shared_file: FUZZ_OPTIONS := -max_len=352

$(FUZZ_TARGETS): fuzz-%:
	mkdir -p fuzz/corpus/$*
	folder=$$(mktemp -d -p /dev/shm) && trap 'rm -r "$$folder"' EXIT && TMPDIR=$$folder \
		cargo fuzz run --sanitizer none --debug-assertions $* fuzz/corpus/$* $(wildcard fuzz/seeds/$*) -- \
		-max_total_time=$(FUZZ_SECONDS) -timeout=10 $(FUZZ_OPTIONS)
