//! A primary, its replica and a Sentinel.

use rlimit::ErrorKind;

use crate::outages::listen;
use crate::redis_server::eventually;
use crate::{RedisServer, limiter};

struct Fleet {
    primary: RedisServer,
    replica: RedisServer,
    sentinel: RedisServer,
}

impl Fleet {
    fn start() -> Self {
        let primary = RedisServer::with_options(&["--repl-diskless-sync-delay", "0"]);
        let replica = RedisServer::with_options(&["--replicaof", "127.0.0.1", &primary.port.to_string()]);
        eventually("the replica follows", || {
            replica.run::<String>("INFO replication").contains("link_status:up")
        });
        let sentinel = RedisServer::sentinel(&format!(
            "sentinel monitor shop 127.0.0.1 {} 1\nsentinel down-after-milliseconds shop 2000\n\
             sentinel failover-timeout shop 4000\n",
            primary.port
        ));
        eventually("the Sentinel knows the replica", || {
            let replicas: Vec<Vec<String>> = sentinel.run("SENTINEL REPLICAS shop");
            replicas.concat().windows(2).any(|pair| pair == ["master-link-status", "ok"])
        });
        Self { primary, replica, sentinel }
    }

    /// The first Sentinel in it is down.
    fn store(&self, path: &str) -> String {
        let down = listen().1.replace("redis://", "");
        format!("redis+sentinel://{down},127.0.0.1:{}/{path}?timeout=20s", self.sentinel.port)
    }

    fn wait_for_the_key(&self) {
        eventually("the replica has the key, and the counters", || {
            self.replica.run::<String>("INFO keyspace").contains("keys=2")
        });
    }
}

#[test]
fn calls_follow_a_failover_when_the_primary_dies() {
    let mut fleet = Fleet::start();
    let limiter = limiter("5/day", &fleet.store("shop/2"));
    assert!(limiter.allow("", 2).unwrap());
    assert!(fleet.primary.run::<String>("INFO keyspace").contains("db2:keys="));
    fleet.wait_for_the_key();
    fleet.primary.stop();
    let mut remaining = None;
    eventually("calls reach the new primary", || {
        remaining = limiter.hit("", 1).ok().map(|decision| decision.remaining());
        remaining.is_some()
    });
    assert_eq!(remaining, Some(2));
    assert_eq!(limiter.allow_many(&[""; 200], 1).unwrap().iter().filter(|it| **it).count(), 2);
    limiter.clear().unwrap();
    assert!(limiter.allow("", 5).unwrap());

    let error = crate::limiter("5/day", &fleet.store("other")).allow("", 1).unwrap_err();
    assert!(
        error.kind() == ErrorKind::StoreUnavailable && error.to_string().contains("no such service"),
        "{error}"
    );
}

#[test]
fn calls_leave_a_primary_that_was_replaced_while_it_still_answers() {
    let fleet = Fleet::start();
    let limiter = limiter("5/day", &fleet.store("shop"));
    assert!(limiter.allow("", 2).unwrap());
    fleet.wait_for_the_key();
    eventually("the failover starts", || fleet.sentinel.try_run::<()>("SENTINEL FAILOVER shop").is_ok());
    eventually("calls reach the new primary", || {
        assert_eq!(limiter.peek("", 0).unwrap().remaining(), 3);
        // Sentinel closes the connections of the server that it promotes, this test's too.
        fleet.replica.try_run::<String>("INFO commandstats").is_ok_and(|info| info.contains("cmdstat_hget:"))
    });
    assert_eq!(limiter.hit("", 1).unwrap().remaining(), 2);
}
