// Spends from a budget that every process with the same name shares: node spend.mjs LIMITS NAME CALLS

import { Limiter } from "./rlimit.mjs";

const [limits, name, calls] = process.argv.slice(2);
let limiter;
try {
  if (!calls) throw new Error("usage: node spend.mjs LIMITS NAME CALLS");
  limiter = new Limiter(limits, { name });
  const decisions = Array.from({ length: Number(calls) }, () => limiter.hit("everyone"));
  const admitted = decisions.filter((decision) => decision.allowed).length;
  console.log(`admitted ${admitted}, remaining ${decisions.at(-1).remaining}`);
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  limiter?.close();
}
