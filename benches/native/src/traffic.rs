//! Keys, in the order in which they call, and limits that admit or refuse them.

/// The `n`th of 2^32 different addresses, spread over the whole range.
pub fn address(n: usize) -> String {
    std::net::Ipv4Addr::from((n as u32).wrapping_mul(2_654_435_761)).to_string()
}

/// Each of `keys` keys equally often, in random order. Every call has its own copy of the text, as a request has.
pub fn uniform(keys: usize, text: impl Fn(usize) -> String) -> Vec<String> {
    let mut order: Vec<_> = (0..keys.max(1 << 14)).map(|call| call % keys).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    order.into_iter().map(text).collect()
}

/// A few keys make most calls: the `n`th calls in proportion to 1/n.
pub fn skewed(keys: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(2);
    (0..1 << 20).map(|_| address((keys as f64).powf(random.f64()) as usize)).collect()
}

/// The first field of each line of a log.
pub fn clients_of(path: &str) -> Vec<String> {
    let log = String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned();
    log.lines().filter_map(|line| Some(line.split_whitespace().next()?.into())).collect()
}

pub const ALGORITHMS: [&str; 5] =
    ["token_bucket", "fixed_window", "sliding_counter", "sliding_window", "leaky_bucket"];

#[derive(Clone, Copy, PartialEq)]
pub enum Load {
    Admitting,
    Refusing,
}

impl Load {
    pub const BOTH: [Self; 2] = [Self::Admitting, Self::Refusing];

    pub fn name(self) -> &'static str {
        if self == Self::Admitting { "admitting" } else { "refusing" }
    }

    /// What governor lets through.
    pub fn burst(self) -> u32 {
        if self == Self::Admitting { 4_000_000_000 } else { 3 }
    }

    /// A limit under which that many keys stay in the table. A sliding window's log stays in use throughout.
    pub fn limits(self, algorithm: &str, keys: usize) -> String {
        match (self, algorithm) {
            (Self::Refusing, _) => format!("3/day {algorithm}"),
            (_, "token_bucket") if keys > 1 => "10/hour token_bucket burst=1000000".into(),
            (_, "token_bucket") => "100000/hour token_bucket burst=4000000000".into(),
            (_, "sliding_window") if keys < 100_000 => "1000000/1ms".into(),
            (_, "sliding_window") => "1000000/minute".into(),
            (_, "leaky_bucket") => "1000000000000/s leaky_bucket".into(),
            _ => format!("4000000000/day {algorithm}"),
        }
    }
}
