//! Behind nutcracker (twemproxy), which sends each script to the server of its first key.

use std::fs;
use std::net::TcpStream;
use std::process::Child;

use rlimit::Reactor;

use crate::redis_server::{eventually, free_ports, watched_command};
use crate::tasks::{finish_all, hit};
use crate::{RedisServer, limiter};

struct Proxy {
    servers: Vec<RedisServer>,
    process: Child,
    store: String,
}

impl Proxy {
    fn start(servers: usize) -> Self {
        let (servers, [port, stats]) =
            ((0..servers).map(|_| RedisServer::start()).collect::<Vec<_>>(), free_ports());
        let list: String =
            servers.iter().map(|server| format!("    - 127.0.0.1:{}:1\n", server.port)).collect();
        let config =
            format!("pool:\n  listen: 127.0.0.1:{port}\n  redis: true\n  hash: md5\n  servers:\n{list}");
        fs::write(servers[0].folder().join("proxy.yml"), config).unwrap();
        let process = watched_command("nutcracker".as_ref(), servers[0].folder())
            .args(["-c", "proxy.yml", "-o", "proxy.log", "-a", "127.0.0.1", "-s", &stats.to_string()])
            .spawn()
            .unwrap();
        eventually("nutcracker, which `make test` installs, starts", || {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self { servers, process, store: format!("redis://127.0.0.1:{port}?timeout=1m") }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn the_bound_holds_or_the_error_names_the_proxy() {
    let proxy = Proxy::start(3);
    let (plain, keys) =
        (limiter("3/hour", &proxy.store), (0..40).map(|it| it.to_string()).collect::<Vec<_>>());
    let batches = keys.iter().map(|first| plain.allow_many(&[first.as_str(), "batched"], 1).unwrap()[1]);
    assert_eq!(batches.filter(|&allowed| allowed).count(), 3);
    assert!(proxy.servers.iter().all(|server| !crate::usage_keys(server).is_empty()));

    let mut tasks: Vec<_> = keys.iter().cycle().take(400).map(|key| hit(&plain, key, 1)).collect();
    let results = finish_all(&Reactor::new().unwrap(), &mut tasks);
    assert_eq!(results.iter().filter(|it| it.as_ref().unwrap().allowed()).count(), 2 * 40);

    let labelled = limiter("user: 5/hour; ip: 5/hour", &proxy.store);
    for error in [labelled.allow([("user", "a"), ("ip", "b")], 1).unwrap_err(), plain.clear().unwrap_err()] {
        assert!(error.to_string().contains("sharding proxy"), "{error}");
    }
    assert_eq!(labelled.hit("b", 1).unwrap().remaining(), 4);
}

#[test]
fn a_proxy_with_one_server_can_be_declared_as_such() {
    let proxy = Proxy::start(1);
    let labelled = limiter("user: 5/hour; ip: 5/hour", &format!("{}&sharded=false", proxy.store));
    let from_one_ip = |user: &u32| labelled.allow([("user", &*user.to_string()), ("ip", "b")], 1).unwrap();
    assert_eq!((0..30).filter(from_one_ip).count(), 5);
}
