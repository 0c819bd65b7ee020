// Calls librlimit through koffi.

import koffi from "koffi";

const library = koffi.load("librlimit.so.0");
// The options' later fields may be left out: `size` tells the library where they end.
const Options = koffi.struct("rlimit_options", { size: "size_t", name: "str", store: "str" });
const c = {
  new: library.func("void *rlimit_new(str limits, const rlimit_options *options, void *error, size_t size)"),
  free: library.func("void rlimit_free(void *limiter)"),
  allow: library.func("int32_t rlimit_allow_checked(void *limiter, str key, size_t len, uint64_t cost, void *out)"),
  hit: library.func("int32_t rlimit_hit(void *limiter, str key, size_t len, uint64_t cost, void *out)"),
  strerror: library.func("str rlimit_strerror(int32_t status)"),
};

// An rlimit_decision. It is read in place, so that koffi need not build an object.
const out = new ArrayBuffer(64);
const [bytes, words] = [new Uint8Array(out), new BigUint64Array(out)];
const NEVER = 2n ** 64n - 1n;

export class Limiter {
  #handle;

  /** With a name, the limiter is shared by every process that gives it. */
  constructor(limits, { name = null, store = null } = {}) {
    const error = Buffer.alloc(256);
    this.#handle = c.new(limits, { size: koffi.sizeof(Options), name, store }, error, error.length);
    if (!this.#handle) throw new Error(error.toString("utf8", 0, error.indexOf(0)));
  }

  /** Charges the cost if it fits now. */
  allow(key = "", cost = 1) {
    this.#call(c.allow, key, cost);
    return bytes[0] !== 0;
  }

  /** `allow` with the figures. */
  hit(key = "", cost = 1) {
    this.#call(c.hit, key, cost);
    const retryAfterMs = words[2] === NEVER ? Infinity : Number(words[2]) / 1e6;
    return { allowed: bytes[0] !== 0, remaining: Number(words[1]), retryAfterMs };
  }

  close() {
    c.free(this.#handle);
    this.#handle = null;
  }

  #call(verb, key, cost) {
    // koffi would round 0.5 down to a free call.
    if (typeof key !== "string" || !Number.isSafeInteger(cost)) throw new TypeError("a key is a string, and a cost an integer");
    const status = verb(this.#handle, key, Buffer.byteLength(key), cost, bytes);
    if (status !== 0) throw Object.assign(new Error(c.strerror(status)), { status });
  }
}
