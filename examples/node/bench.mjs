// Prints the cost of a call from Node, as a row of the table of `make bench-languages`.

import { Limiter } from "./rlimit.mjs";

const CALLS = 2_000;
const keys = Array.from({ length: 1000 }, (_, i) => `10.0.${Math.floor(i / 250)}.${i % 250}`);
const limiter = new Limiter("1000000/hour token_bucket");

function best(call) {
  let fastest = Infinity;
  for (let round = 0; round < 1000; round++) {
    const start = performance.now();
    for (let i = 0; i < CALLS; i++) if (!call(keys[i % keys.length])) throw new Error("refused");
    fastest = Math.min(fastest, ((performance.now() - start) * 1e6) / CALLS);
  }
  return fastest.toFixed(0);
}

console.log(`| Node (koffi) | ${best((key) => limiter.allow(key))} | ${best((key) => limiter.hit(key).allowed)} |`);
limiter.close();
