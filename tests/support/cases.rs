//! Runs tests/cases.json.

use serde_json::Value;

use super::Backend;
use super::script::{Answer, Each, NEVER, Op, Player, Step, Verb};

fn each<T>(value: &Value, read: impl Fn(&Value) -> T) -> Each<T> {
    match value.as_object() {
        Some(labels) => Each::By(labels.iter().map(|(label, value)| (label.clone(), read(value))).collect()),
        None => Each::All(read(value)),
    }
}

fn number(value: &Value) -> u64 {
    if value == "never" { NEVER } else { value.as_u64().unwrap() }
}

fn op(step: &Value) -> Op {
    let key = each(&step["key"], |key| key.as_str().unwrap_or("").to_owned());
    let cost = || each(&step["cost"], number);
    match step["op"].as_str().unwrap() {
        "hit" => Op::Call(Verb::Hit, key, cost()),
        "reserve" => Op::Call(Verb::Reserve(None), key, cost()),
        "settle" => Op::Settle(number(&step["step"]) as usize, cost()),
        "pause" => Op::Pause(key, number(&step["duration_ns"])),
        "set_limits" => Op::SetLimits(step["limits"].as_str().unwrap().into()),
        other => panic!("unknown op {other}"),
    }
}

/// Runs each case whose times are whole ticks, with waits rounded up to ticks, and gives how many it ran.
pub fn check_all(backend: &dyn Backend) -> usize {
    let cases: Vec<Value> = serde_json::from_str(include_str!("../cases.json")).unwrap();
    let in_ticks = |step: &Value| number(&step["t_ns"]).is_multiple_of(backend.tick());
    let cases = cases.iter().filter(|case| case["steps"].as_array().unwrap().iter().all(in_ticks));
    cases.map(|case| check(backend, case)).count()
}

fn check(backend: &dyn Backend, case: &Value) {
    let mut player = Player::new(backend, case["limits"].as_str().unwrap());
    for (id, step) in case["steps"].as_array().unwrap().iter().enumerate() {
        let place = format!("{}, step {id}", case["id"]);
        let op = op(step);
        let decides = matches!(op, Op::Call(..));
        let figures = match player.play(&Step { id, at: number(&step["t_ns"]), op }) {
            Answer::Decided(figures) => figures,
            Answer::Done if !decides => continue,
            other => panic!("{place}: {other:?}"),
        };
        assert_eq!(step["allowed"], figures.allowed, "{place}");
        for (field, actual, unit) in [
            ("remaining", figures.remaining, 1),
            ("retry_after_ns", figures.retry_after, backend.tick()),
            ("delay_ns", figures.delay, backend.tick()),
        ] {
            if let Some(expected) = step.get(field).map(number) {
                assert_eq!(
                    actual,
                    expected.checked_next_multiple_of(unit).unwrap_or(NEVER),
                    "{place}: {field}"
                );
            }
        }
    }
}
