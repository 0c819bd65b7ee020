//! axum, over HTTP/1.1.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Mutex;

use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::{Router, routing};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::client::{get, send};
use super::redis_server::RedisServer;
use super::*;

pub fn app() -> Router {
    Router::new()
        .route("/", routing::get(async || "hello"))
        .route("/public", routing::get(async || ([("cache-control", "public")], "hello")))
        .route("/cached", routing::get(async || ([("x-ratelimit-remaining", "77")], "hello")))
        .route("/stuck", routing::get(std::future::pending::<()>))
}

pub async fn serve(app: Router) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(
        axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future(),
    );
    address
}

fn header(name: &'static str) -> impl Fn(&Parts) -> Option<String> {
    move |request| Some(request.headers.get(name)?.to_str().ok()?.to_owned())
}

fn used(limiter: &Limiter, key: &str) -> Vec<u64> {
    limiter.usage(key).unwrap().iter().map(|usage| usage.used).collect()
}

#[tokio::test]
async fn a_refusal_is_a_429_with_the_headers_and_a_problem() {
    let limiter = Limiter::builder("api: 1/minute").clock(Default::default()).build().unwrap();
    let server = serve(app().layer(RateLimitLayer::new(limiter))).await;
    let (admitted, refused) = (get(server, "/", &[]).await, get(server, "/", &[]).await);
    for reply in [&admitted, &refused] {
        let names = ["x-ratelimit-limit", "x-ratelimit-remaining", "ratelimit-policy", "ratelimit"];
        let expected = ["1", "0", r#""api";q=1;w=60"#, r#""api";r=0;t=60;a=0;w=60"#];
        assert_eq!(names.map(|name| reply.header(name).unwrap()), expected);
        assert!(reply.header("x-ratelimit-reset").is_some());
    }
    assert_eq!(
        (admitted.status, admitted.header("retry-after"), admitted.header("content-length")),
        (200, None, Some("5"))
    );
    assert_eq!((refused.status, refused.header("retry-after")), (429, Some("60")));
    assert_eq!(
        ["content-type", "cache-control"].map(|name| refused.header(name).unwrap()),
        ["application/problem+json", "no-store"]
    );
    assert_eq!(admitted.body().await, "hello");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&refused.body().await).unwrap()["retry_after"], 60);
}

#[tokio::test]
async fn figures_stay_out_of_shared_caches_and_replace_stale_ones() {
    let server = serve(app().layer(layer("9/day"))).await;
    assert_eq!(get(server, "/public", &[]).await.header("ratelimit"), None);
    assert_eq!(get(server, "/cached", &[]).await.header("x-ratelimit-remaining"), Some("7"));
}

#[tokio::test]
async fn dry_runs_and_hidden_headers_show_nothing_but_retry_after() {
    for (layer, status) in [(layer("1/day dry_run"), 200), (layer("1/day").headers(false), 429)] {
        let server = serve(app().layer(layer)).await;
        let replies = [get(server, "/", &[]).await, get(server, "/", &[]).await];
        assert!(replies.iter().all(|reply| reply.header("ratelimit").is_none()));
        assert_eq!((replies[1].status, replies[1].header("retry-after").is_some()), (status, status == 429));
    }
}

#[tokio::test]
async fn the_tightest_of_two_layers_is_shown() {
    for (inner, outer) in [("1/day", "9/day"), ("9/day", "1/day")] {
        let server = serve(app().layer(layer(inner)).layer(layer(outer))).await;
        for status in [200, 429] {
            let reply = get(server, "/", &[]).await;
            assert_eq!((reply.status, reply.header("x-ratelimit-limit")), (status, Some("1")));
        }
    }
}

#[tokio::test]
async fn one_layer_applied_twice_charges_once_for_each_key() {
    let limiter = limiter("1 concurrent; 9/day");
    let layer = RateLimitLayer::new(limiter.clone());
    let by_user = layer.clone().key(header("user"));
    let server = serve(app().layer(by_user).layer(layer.clone()).layer(layer.headers(false))).await;
    for (headers, by_address, by_alice) in [(&[][..], 1, 0), (&["user: alice"], 2, 1)] {
        let reply = get(server, "/", headers).await;
        assert_eq!((reply.status, reply.header("x-ratelimit-limit")), (200, Some("1")));
        until("the permits are back", || limiter.permits_held() == 0).await;
        assert_eq!([used(&limiter, "127.0.0.1")[1], used(&limiter, "alice")[1]], [by_address, by_alice]);
    }
}

async fn check_other_numbers(api: Limiter) {
    let route =
        |limits| routing::get(async || "hello").layer(RateLimitLayer::new(api.with_limits(limits).unwrap()));
    let app = app().route("/tight", route("1 concurrent; 2/day")).route("/loose", route("9/day"));
    let server = serve(app.layer(RateLimitLayer::new(api.clone()))).await;
    for (path, status, count) in
        [("/tight", 200, 1), ("/tight", 200, 2), ("/tight", 429, 2), ("/loose", 200, 3), ("/loose", 429, 3)]
    {
        assert_eq!(get(server, path, &[]).await.status, status, "{path}");
        until("the permits are back", || used(&api, "127.0.0.1")[0] == 0).await;
        assert_eq!(used(&api, "127.0.0.1"), [0, count, count], "{path}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_route_with_other_numbers_counts_once_and_keeps_both() {
    let (limits, redis) = ("5 concurrent; 3/day; 50/week", RedisServer::start());
    check_other_numbers(limiter(limits)).await;
    check_other_numbers(Limiter::builder(limits).name("test").store(&redis.store()).build().unwrap()).await;
}

#[tokio::test]
async fn a_copy_of_a_request_is_charged_again() {
    let limiter = limiter("9/day");
    let layer = RateLimitLayer::new(limiter.clone());
    let copy = axum::middleware::map_request(async |request: Request| {
        let (head, body) = request.into_parts();
        Request::from_parts(head.clone(), body)
    });
    get(serve(app().layer(layer.clone()).layer(copy).layer(layer)).await, "/", &[]).await;
    assert_eq!(used(&limiter, "127.0.0.1"), [2]);
}

#[tokio::test]
async fn only_a_trusted_proxy_names_the_client() {
    struct Log(Mutex<String>);
    impl log::Log for Log {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            *self.0.lock().unwrap() += &record.args().to_string();
        }
        fn flush(&self) {}
    }
    static LOG: Log = Log(Mutex::new(String::new()));
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Warn);

    let limiter = limiter("9/day");
    let plain = RateLimitLayer::new(limiter.clone());
    let trusting = plain.clone().trusted_proxies(["127.0.0.1"]).unwrap();
    let real_ip = trusting.clone().address_header("X-Real-IP").unwrap();
    let headers = ["X-Forwarded-For: 198.51.100.1", "X-Forwarded-For: 2001:db8::1", "X-Real-IP: 192.0.2.7"];
    for (layer, key) in [(plain, "127.0.0.1"), (trusting, "2001:db8::/64"), (real_ip, "192.0.2.7")] {
        get(serve(app().layer(layer)).await, "/", &headers).await;
        assert_eq!(used(&limiter, key), [1], "{key}");
    }
    assert!(LOG.0.lock().unwrap().contains("not a trusted proxy"));
}

#[tokio::test]
async fn keys_costs_plans_and_exemptions_come_from_the_request() {
    let limiter = limiter("5/day");
    let layer = RateLimitLayer::new(limiter.clone())
        .key(header("user"))
        .limits(header("plan"))
        .cost(|request| request.headers.get_all("item").iter().count().max(1))
        .exempt(|request| request.uri.query() == Some("free"));
    let server = serve(app().layer(layer)).await;
    get(server, "/", &["user: alice", "item: a", "item: b"]).await;
    get(server, "/", &["user: 127.0.0.1"]).await;
    assert_eq!(get(server, "/?free", &[]).await.header("ratelimit"), None);
    assert_eq!(["alice", "key:127.0.0.1", "127.0.0.1"].map(|key| used(&limiter, key)[0]), [2, 1, 0]);
    assert_eq!(
        get(server, "/", &["user: alice", "plan: 50/day"]).await.header("x-ratelimit-remaining"),
        Some("47")
    );
    assert_eq!(get(server, "/", &["plan: nonsense"]).await.status, 500);
}

#[tokio::test]
async fn a_label_may_have_its_own_key() {
    let limiter = limiter("user: 5/day; user: 9/week; ip: 50/day");
    let layer = RateLimitLayer::new(limiter.clone());
    assert!(layer.clone().key_for("usr", header("user")).is_err());
    get(serve(app().layer(layer.key_for("user", header("user")).unwrap())).await, "/", &["user: alice"])
        .await;
    assert_eq!([used(&limiter, "alice"), used(&limiter, "127.0.0.1")], [[1, 1, 0], [0, 0, 1]]);
}

#[tokio::test]
async fn a_server_that_hides_its_peers_is_an_error_unless_told_them() {
    for (layer, status, text) in
        [(layer("9/day"), 500, "with_connect_info"), (layer("9/day").peer(|_| None), 200, "hello")]
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app().layer(layer)).into_future());
        let reply = get(server, "/", &[]).await;
        assert_eq!(reply.status, status);
        assert!(reply.body().await.contains(text));
    }
}

async fn check_permits(limiter: Limiter) {
    let (streams, mut senders) = mpsc::unbounded_channel();
    let stream = async move || {
        let (sender, receiver) = mpsc::channel::<Result<&str, Infallible>>(1);
        streams.send(sender).unwrap();
        Body::from_stream(ReceiverStream::new(receiver))
    };
    let app = app().route("/stream", routing::get(stream));
    let server = serve(app.layer(RateLimitLayer::new(limiter.clone()))).await;
    let in_flight = |count| used(&limiter, "127.0.0.1") == [count];

    let (reply, sender) = (get(server, "/stream", &[]).await, senders.recv().await.unwrap());
    let refused = get(server, "/", &[]).await;
    assert_eq!((reply.status, refused.status, refused.header("retry-after")), (200, 429, Some("1")));
    sender.send(Ok("last")).await.unwrap();
    drop(sender);
    assert!(reply.body().await.contains("last"));
    until("the body's end releases the permit", || in_flight(0)).await;

    let (reply, _sender) = (get(server, "/stream", &[]).await, senders.recv().await.unwrap());
    assert!(in_flight(1));
    drop(reply);
    until("leaving in the body releases the permit", || in_flight(0)).await;

    let connection = send(server, "/stuck", &[]).await;
    until("the handler has the permit", || in_flight(1)).await;
    drop(connection);
    until("leaving before the response releases the permit", || in_flight(0)).await;
}

#[tokio::test]
async fn a_permit_lasts_until_the_body_ends_or_the_client_leaves() {
    check_permits(limiter("1 concurrent")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_permit_on_redis_lasts_as_long() {
    let redis = RedisServer::start();
    check_permits(Limiter::builder("1 concurrent").name("test").store(&redis.store()).build().unwrap()).await;
}

#[tokio::test]
async fn a_request_may_wait_and_is_not_charged_if_it_leaves() {
    let limiter = limiter("1 concurrent; 9/day");
    let server =
        serve(app().layer(RateLimitLayer::new(limiter.clone()).max_wait(Duration::from_secs(60)))).await;
    let holder = send(server, "/stuck", &[]).await;
    until("the first has the permit", || limiter.permits_held() == 1).await;
    let (leaver, stayer) = (send(server, "/", &[]).await, tokio::spawn(get(server, "/", &[])));
    until("two wait", || limiter.callers_waiting() == 2).await;
    drop(leaver);
    until("one has left", || limiter.callers_waiting() == 1).await;
    drop(holder);
    assert_eq!((stayer.await.unwrap().status, used(&limiter, "127.0.0.1")[1]), (200, 2));
}

#[tokio::test]
async fn a_leaky_bucket_with_a_capacity_queues_by_default() {
    let limiter =
        Limiter::builder("1/minute leaky_bucket capacity=5").clock(Default::default()).build().unwrap();
    let server = serve(app().layer(RateLimitLayer::new(limiter))).await;
    assert_eq!([get(server, "/", &[]).await.status, get(server, "/", &[]).await.status], [200, 200]);
}

#[tokio::test]
async fn redis_decides_and_its_outage_is_a_503() {
    let mut redis = RedisServer::start();
    let limiter = Limiter::builder("1/day").name("test").store(&redis.store()).build().unwrap();
    let server = serve(app().layer(RateLimitLayer::new(limiter))).await;
    assert_eq!([get(server, "/", &[]).await.status, get(server, "/", &[]).await.status], [200, 429]);
    redis.stop();
    let reply = get(server, "/", &[]).await;
    assert_eq!((reply.status, reply.header("retry-after")), (503, Some("1")));
    assert!(!reply.body().await.contains("127.0.0.1"));
}
