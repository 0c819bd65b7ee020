//! The time that a layer adds to a request, with no network.

use std::hint::black_box;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request};
use axum::http::{HeaderName, HeaderValue};
use axum::response::Response;
use axum::{Router, routing::get};
use rlimit::tower::RateLimitLayer;
use tower::Service;
use tower::util::MapResponseLayer;

const CLIENTS: u32 = 1000;
const REQUESTS: u32 = 5000;
const ROUNDS: usize = 200;
/// No client comes near it.
const RATE: u32 = 1_000_000;

pub fn table() {
    let app = || Router::new().route("/", get(async || "hello"));
    let layer = || RateLimitLayer::new(super::bucket(RATE).build().unwrap());
    let mut apps = [
        ("no layer", app()),
        ("a layer that does nothing", app().layer(MapResponseLayer::new(|response: Response| response))),
        ("a layer that only sets constant headers", app().layer(MapResponseLayer::new(with_constants))),
        ("librlimit, by default", app().layer(layer())),
        ("tower_governor, with `use_headers`", app().layer(governor!(RATE, use_headers))),
        ("librlimit, with `headers(false)`", app().layer(layer().headers(false))),
        ("tower_governor, by default", app().layer(governor!(RATE))),
    ]
    .map(|(name, app)| (name, app.with_state(()), f64::MAX));
    // They take turns, and the best round counts, so that other load falls on none in particular.
    for _ in 0..ROUNDS {
        for (_, app, best) in &mut apps {
            *best = best.min(time(app));
        }
    }
    println!("| an admitted request in axum, {CLIENTS} clients | headers added | ns | ns added |");
    println!("|---|--:|--:|--:|");
    let (own_headers, alone) = (send(&mut apps[0].1, 0).headers().len(), apps[0].2);
    for (name, app, best) in &mut apps {
        let headers = send(app, 0).headers().len() - own_headers;
        println!("| {name} | {headers} | {best:.0} | {:.0} |", *best - alone);
    }
    println!("\nThe last two rows do equal work: a token bucket for each address, and no headers.\n");
}

/// The least that any layer pays to send our five headers.
fn with_constants(mut response: Response) -> Response {
    static NAMES: [HeaderName; 5] = [
        HeaderName::from_static("x-ratelimit-limit"),
        HeaderName::from_static("x-ratelimit-remaining"),
        HeaderName::from_static("x-ratelimit-reset"),
        HeaderName::from_static("ratelimit-policy"),
        HeaderName::from_static("ratelimit"),
    ];
    for name in &NAMES {
        response.headers_mut().insert(name, const { HeaderValue::from_static("1") });
    }
    response
}

/// Nanoseconds for each request.
fn time(app: &mut Router) -> f64 {
    let start = Instant::now();
    for index in 0..REQUESTS {
        assert_eq!(black_box(send(app, index % CLIENTS)).status(), 200);
    }
    start.elapsed().as_nanos() as f64 / f64::from(REQUESTS)
}

fn send(app: &mut Router, client: u32) -> Response {
    let peer = SocketAddr::from((Ipv4Addr::from_bits(0xc612_0000 + client), 5000));
    let mut request = Request::new(Body::empty());
    request.extensions_mut().insert(ConnectInfo(peer));
    match pin!(app.call(request)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Ok(response)) => response,
        _ => panic!("the request had to wait"),
    }
}
