use std::time::Duration;

use super::*;
use crate::Limit;

fn key(text: &str) -> String {
    address_key(parse_address(text.as_bytes())).to_string()
}

fn proxies(header: &str) -> Proxies {
    Proxies::new(["10.0.0.0/24"]).unwrap().with_address_header(header).unwrap()
}

fn client(header: &str, peer: &str, lines: &[&str]) -> String {
    let lines = lines.iter().map(|line| line.as_bytes());
    address_key(proxies(header).client(parse_address(peer.as_bytes()), lines)).to_string()
}

#[test]
fn every_form_of_an_ipv4_client_has_its_key() {
    for form in [
        "192.0.2.1:5000",
        "[::FFFF:c000:201]:443",
        "::192.0.2.1",
        "::ffff:0:192.0.2.1",
        "64:ff9b::192.0.2.1",
        "2002:c000:201:77::5",
        "2001:0:4136:e378:8000:63bf:3fff:fdfe",
    ] {
        assert_eq!(key(form), "192.0.2.1", "{form}");
    }
    assert_ne!(key("64:ff9b:1::192.0.2.1"), key("64:ff9b:1::192.0.2.2"));
}

#[test]
fn an_ipv4_key_is_the_address_s_usual_text() {
    for octet in 0..=255 {
        let text = format!("{octet}.0.{}.{octet}", 255 - octet);
        assert_eq!(key(&text), text);
    }
}

#[test]
fn an_ipv6_client_cannot_leave_its_network() {
    for form in ["2001:db8:1:2::1", "2001:db8:1:2:0:5efe:192.0.2.1", "[2001:db8:1:2:0:ffff:192.0.2.1%eth0]"] {
        assert_eq!(key(form), "2001:db8:1:2::/64");
    }
    assert_eq!([key("::1"), key("nonsense")], ["::/64", "unknown"]);
}

#[test]
fn only_a_trusted_peer_speaks_for_a_client() {
    let list = ["198.51.100.1, 192.0.2.7", "10.0.0.2"];
    assert_eq!(client("X-Forwarded-For", "::ffff:10.0.0.1", &list), "192.0.2.7");
    assert_eq!(client("X-Forwarded-For", "10.0.1.1", &list), "10.0.1.1");
    assert_eq!(client("X-Forwarded-For", "64:ff9b::10.0.0.1", &list), "10.0.0.1");
    assert_eq!(client("X-Real-IP", "10.0.0.1", &list), "10.0.0.2");
}

#[test]
fn forwarded_is_read_from_the_right_and_outside_quotes() {
    for (line, expected) in [
        ("for=198.51.100.1, For=192.0.2.7;proto=https, by=x;for=10.0.0.2", "192.0.2.7"),
        (r#"for="[2001:db8::1]:443""#, "2001:db8::/64"),
        (r#"for="192.0.2.7:_hidden""#, "192.0.2.7"),
        (r#"for="left open, for=192.0.2.7"#, "192.0.2.7"),
        (r#"for=192.0.2.7;host="a\",for=198.51.100.1;b=\\""#, "192.0.2.7"),
        ("for=198.51.100.1, for=_hidden", "10.0.0.1"),
        ("for=198.51.100.1, proto=https", "10.0.0.1"),
    ] {
        assert_eq!(client("forwarded", "10.0.0.1", &[line]), expected, "{line}");
    }
}

#[test]
fn advice_fits_the_headers_and_ends_once_clients_are_apart() {
    let advice = |proxies: &Proxies, peer: &str, line: &str, others: &[&str]| {
        proxies.advice(parse_address(peer.as_bytes()), [line.as_bytes()], |name| others.contains(&name))
    };
    let (nobody, list) = (Proxies::default(), proxies("X-Forwarded-For"));
    for (advice, ending) in [
        (advice(&nobody, "10.0.0.1", "192.0.2.7", &[]), "set trusted_proxies=['10.0.0.1']."),
        (advice(&nobody, "", "", &["X-Real-IP"]), "['unix'], and set address_header='X-Real-IP'."),
        (advice(&nobody, "::1", "192.0.2.7", &["Forwarded"]), "the one that the proxy itself sets."),
        (advice(&list, "10.0.1.1", "192.0.2.7", &[]), "add '10.0.1.1' to trusted_proxies."),
        (advice(&list, "10.0.0.1", "", &["Forwarded"]), "set address_header='Forwarded'."),
        (advice(&list, "10.0.0.1", "192.0.2.7, 10.9.9.9", &[]), "add '10.9.9.9' to trusted_proxies."),
        (advice(&list, "10.0.0.1", "unknown", &[]), "share one rate limit."),
    ] {
        assert!(advice.as_ref().is_some_and(|text| text.ends_with(ending)), "{advice:?}");
    }
    assert_eq!(advice(&list, "10.0.0.1", "192.0.2.7", &["X-Real-IP"]), None);
    assert_eq!(advice(&list, "10.0.0.1", "10.9.9.9", &[]), None);
    assert_eq!(advice(&nobody, "198.51.100.1", "192.0.2.7", &[]), None);
}

#[test]
fn the_policy_has_the_limits_rate_and_room_for_what_remains() {
    for (text, most, policy) in [
        ("100/minute", "100", "q=100;w=60"),
        ("10/100ms", "10", "q=100;w=1"),
        ("10/1500ms", "10", "q=20;w=3"),
        ("1/333ms", "1", "q=3;w=1"),
        ("0/100ms", "0", "q=0;w=1"),
        ("10/s token_bucket burst=500", "500", "q=500;w=50"),
        ("100/s token_bucket burst=5", "5", "q=100;w=1"),
        ("281474976710656/us", "281474976710656", "q=999999999999999;w=1"),
    ] {
        let headers = Headers::admitted(&text.parse().unwrap(), 0, Duration::ZERO).to_vec();
        assert_eq!((headers[0].1.as_str(), &headers[3].1), (most, &format!("\"default\";{policy}")));
    }
}

#[test]
fn a_refusal_says_when_to_retry_in_every_drafts_words() {
    let limit: Limit = format!("{}: 2/minute", "a".repeat(64)).parse().unwrap();
    let headers = Headers::refused(&limit, 1, Some(Duration::from_millis(1001))).to_vec();
    assert!(headers[4].1.ends_with("a\";r=1;t=2;a=1;w=2"));
    assert_eq!(headers[5], ("Retry-After", "2".to_owned()));
    assert_eq!(Headers::refused(&limit, 1, None).to_vec().len(), 5);
}

#[test]
fn only_a_response_that_says_so_is_for_shared_caches() {
    let values = ["Public, max-age=60", "max-age=0, s-maxage=60", "max-age=60", "private, s-maxage=60"];
    assert_eq!(values.map(|value| is_for_shared_caches(value.as_bytes())), [true, true, false, false]);
}

fn lines(headers: Headers, now: Duration) -> Vec<String> {
    let mut lines = Vec::new();
    let Ok(()) = headers.try_for_each_at(now, |header, value| {
        lines.push(format!("{}: {value}", header.name()));
        Ok::<(), std::convert::Infallible>(())
    });
    lines
}

#[test]
fn the_longest_label_and_numbers_fit() {
    let label = "x".repeat(64);
    for limit in ["concurrent", "per 3660 days"] {
        let limit = format!("{label}: {} {limit}", 1u64 << 48).parse().unwrap();
        let headers = Headers::refused(&limit, u64::MAX, Some(Duration::from_secs(u64::MAX / 2)));
        assert_eq!(headers.to_vec().len(), Header::ALL.len());
    }
}

#[test]
fn a_concurrent_limit_has_no_window_and_a_reset_only_in_a_refusal() {
    let limiter = crate::Limiter::new("exports: 1 concurrent").unwrap();
    let permit = limiter.acquire("", 1, None).unwrap().unwrap();
    let policy = r#"RateLimit-Policy: "exports";q=1;qu="concurrent-requests""#;
    assert_eq!(
        lines(Headers::new(permit.decision()), Duration::ZERO),
        ["X-RateLimit-Limit: 1", "X-RateLimit-Remaining: 0", policy, r#"RateLimit: "exports";r=0;a=0"#]
    );
    let refusal = limiter.acquire("", 1, Some(Duration::ZERO)).unwrap().unwrap_err();
    assert_eq!(
        lines(Headers::new(&refusal), Duration::from_secs(50))[2..],
        ["X-RateLimit-Reset: 51", policy, r#"RateLimit: "exports";r=0;t=1;a=0;w=1"#, "Retry-After: 1"]
    );
}

#[test]
fn a_calendar_window_has_its_true_length_and_end() {
    const DAY: u64 = 86_400;
    // 1 April 2026 in Berlin, whose March is an hour short.
    let end = Duration::from_secs(1_774_994_400);
    let (limit, day) = ("5/month tz=Europe/Berlin".parse().unwrap(), Duration::from_secs(DAY));
    let slow = lines(Headers::admitted(&limit, 4, day), end - day + Duration::from_millis(30_500));
    assert_eq!(slow[2], "X-RateLimit-Reset: 1774994400");
    assert_eq!(slow[3], format!("RateLimit-Policy: \"default\";q=5;w={}", 31 * DAY - 3600));
    let now = end - day + Duration::from_micros(5);
    assert_eq!(lines(Headers::refused(&limit, 0, Some(day)), now)[2], slow[2]);
    let paused = Headers::refused(&limit, 0, Some(day + Duration::from_secs(9)));
    assert_eq!(lines(paused, now)[2], "X-RateLimit-Reset: 1774994410");
}

#[test]
fn a_dry_run_is_in_no_header() {
    let (trial, second) = ("1/s dry_run".parse().unwrap(), Duration::from_secs(1));
    let admitted = Headers::admitted(&trial, 0, second);
    assert!(admitted.is_empty() && admitted.to_vec().is_empty() && admitted.defer_to_response(200));
    let enforced = Headers::admitted(&"9/s".parse().unwrap(), 8, second);
    assert!(enforced.is_tighter_than(&admitted) && !admitted.is_tighter_than(&enforced));
    assert_eq!(lines(Headers::refused(&trial, 0, Some(second)), second), ["Retry-After: 1"]);
}
