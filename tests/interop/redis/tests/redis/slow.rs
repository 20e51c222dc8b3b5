//! Sentinel, Cluster and large numbers, which `make test-all` runs.

use std::time::{Duration, Instant};

use lockspan::ErrorKind::{Denied, InvalidArgument, Unavailable};
use lockspan_servers::{Server, Setup};

use crate::access::hands_over;
use crate::doctor::assert_finds;
use crate::eviction::contend;
use crate::peers::shares_with_redisson;
use crate::replicas::keep_granting;
use crate::support::*;

#[test]
fn redisson_on_a_cluster() {
    shares_with_redisson("redis-cluster");
}

#[test]
fn redisson_on_valkey() {
    shares_with_redisson("valkey");
}

#[test]
fn a_sentinel_failover_keeps_holders_and_waiters() {
    let server = start("redis-sentinel", &[]);
    // The trust of a guard is the quarantine, which must outlast the election.
    let client = connect(&server, "quarantine=0s&lease=1m");
    let careful = connect(&server, "quarantine=3s");
    let (guard, waiter) = (hold(client.mutex("job")), queue(&client, "job"));
    server.kill(0).unwrap();
    wait_until("the careful client is in quarantine", || {
        let outcome = careful.mutex("third").try_acquire().wait();
        assert!(outcome.is_err(), "granted with no quarantine");
        outcome.is_err_and(|error| error.message().contains("promoted"))
    });
    release(&hold(careful.mutex("fourth")));
    assert!(guard.is_held() && !is_free(client.mutex("job")));
    release(&guard);
    assert!(resolve_within(TIMEOUT, waiter).token() > guard.token());
}

#[test]
fn a_planned_failover_is_followed_though_the_old_primary_still_responds() {
    let server = start("redis-sentinel", &[]);
    let client = connect(&server, &format!("replicas=0&{LONG_LEASE}"));
    let guard = hold(client.mutex("job"));
    wait_until("the replica has the lock", || admin(&server, 1, "EXISTS job") == ["1"]);
    wait_until("it starts", || {
        server.send_redis_command(2, &["SENTINEL", "FAILOVER", "lockspan"]).is_ok()
    });
    wait_until("the client has moved", || {
        admin(&server, 1, "PUBSUB CHANNELS lockspan:*").len() == 1
    });
    release(&guard);
    assert_eq!(admin(&server, 1, "EXISTS job"), ["0"]);
}

#[test]
fn a_primary_with_neither_its_replica_nor_a_majority_of_sentinels_grants_nothing() {
    let server = start("redis-sentinel", &[]);
    let client = connect(&server, "lease=3s");
    assert_finds(&server.url(), &[]);
    let guard = hold(client.mutex("job"));
    (3..5).for_each(|sentinel| server.kill(sentinel).unwrap());
    admin(&server, 1, "REPLICAOF NO ONE");
    // The last sentinel would soon make it a replica again.
    server.pause(1).unwrap();
    wait_until("the guard is lost", || !guard.is_held());
    assert_fails(client.mutex("other").try_acquire(), Unavailable, &["1 of the 3 sentinels"]);
    let findings = ["nothing is granted or renewed", "test lock failed"];
    assert_finds(&url(&server, "connect_timeout=2s"), &findings);
}

/// Default settings, and each topology's replica of member 0.
#[test]
fn a_dead_or_frozen_replica_costs_no_lock_and_pauses_grants_briefly() {
    for (setup, replica) in [("redis-haproxy", 1), ("redis-sentinel", 1), ("redis-cluster", 3)] {
        for is_killed in [true, false] {
            let server = setup.parse::<Setup>().unwrap().replicated().start().unwrap();
            // With one sentinel in the URL, the client must find the others.
            let url = server.url_at(&server.addresses()[..1]);
            let client = connect_to(&url.replace("quarantine=0s", "quarantine=10s"));
            let name = name_on(&server, 0);
            let guard = hold(client.mutex(&name));
            if is_killed { server.kill(replica) } else { server.pause(replica) }.unwrap();
            let other = format!("{{{name}}}other");
            let pause = keep_granting(&client, &other, &guard, Duration::from_secs(20));
            println!("{setup}, replica killed: {is_killed}: longest cycle {pause:?}");
            assert!(pause < Duration::from_secs(3));
        }
    }
}

#[test]
fn a_cluster_waits_once_after_a_flush_and_sees_a_slot_lose_its_index() {
    let server = start("redis-cluster", &[]);
    (0..3).for_each(|member| drop(admin(&server, member, "FLUSHALL")));
    for (prefix, rules) in [("a:", "+info"), ("b:", "-info")] {
        let url = create_restricted_user(&server, rules, &format!("quarantine=3s&prefix={prefix}"));
        let client = connect_to(&url);
        assert!((0..200).all(|index| is_free(client.mutex(format!("fresh/{index}")))));
    }

    let (client, name) = (connect(&server, "quarantine=3s"), name_on(&server, 0));
    let old = hold(client.mutex(&name));
    let slot = &admin(&server, 0, &format!("CLUSTER KEYSLOT {name}"))[0];
    let keys = admin(&server, 0, &format!("CLUSTER GETKEYSINSLOT {slot} 100")).join(" ");
    admin(&server, 0, &format!("DEL {keys}"));
    let next = connect_to(&create_restricted_user(&server, "-info", "quarantine=3s&lazy=true"));
    let new = hold(next.mutex(&name));
    assert!(!old.is_held() && new.token() > old.token());
}

fn assert_eviction_causes_no_overlap(setup: &str, policy: &str) {
    let evicts_slot_indexes = setup == "redis-cluster" && policy.starts_with("allkeys");
    // `connect` fails if an index is evicted again during its quarantine, whereas an acquire waits.
    // With the default quarantine, the next eviction usually precedes its end.
    let options = if evicts_slot_indexes { "quarantine=3s&lazy=true" } else { "quarantine=10s" };
    let results = contend(setup, policy, options, 20_000);
    println!(
        "{setup}, {policy}: {:.2}% of tries, {:.0} grants/s, {:.0} evictions/s on a server",
        100.0 * results.try_share,
        results.grants_per_second,
        results.evictions_per_second
    );
    assert_eq!(results.overlap_count, 0);
    assert!(results.try_share >= 0.99 || evicts_slot_indexes);
}

#[test]
fn twenty_thousand_grants_do_not_overlap_under_any_eviction_policy() {
    let volatile = ["volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"];
    for policy in volatile.into_iter().chain(["allkeys-lru", "allkeys-lfu", "allkeys-random"]) {
        assert_eviction_causes_no_overlap("redis", policy);
    }
}

#[test]
fn twenty_thousand_grants_do_not_overlap_on_an_evicting_cluster() {
    for policy in ["volatile-lru", "volatile-ttl", "allkeys-lru"] {
        assert_eviction_causes_no_overlap("redis-cluster", policy);
    }
}

/// This policy can evict an index that is in use.
#[test]
fn twenty_thousand_grants_do_not_overlap_on_a_cluster_that_evicts_at_random() {
    assert_eviction_causes_no_overlap("redis-cluster", "allkeys-random");
}

#[test]
fn sentinels_with_and_without_passwords() {
    let server = start("redis-sentinel", &[]);
    let sentinel = format!("redis://{}", server.address(2));
    assert_error(&connect_error(&sentinel), InvalidArgument, &["redis+sentinel://"]);
    let unknown = server.url().replace("/lockspan", "/other");
    assert_error(&connect_error(&unknown), InvalidArgument, &["no service \"other\""]);

    let url = create_restricted_user(&server, "", "");
    for member in 0..server.member_count() {
        admin(&server, member, "ACL SETUSER default >hunter9");
    }
    hands_over(&server, &url);
    (2..5).for_each(|member| drop(admin(&server, member, "ACL DELUSER app")));
    assert_error(&connect_error(&url), Denied, &["sentinel_password"]);
    server.kill(2).unwrap();
    hands_over(&server, &format!("{url}&sentinel_password=hunter9"));
}

/// A name that the member serves.
fn name_on(server: &Server, member: usize) -> String {
    let mut names = (0..).map(|index| format!("job{index}"));
    names.find(|name| server.send_redis_command(member, &["EXISTS", name]).is_ok()).unwrap()
}

#[test]
fn a_cluster_with_braces_prefixes_and_restrictions() {
    let server = start("redis-cluster", &[]);
    let alone = format!("redis://{}", server.address(0));
    assert_error(&connect_error(&alone), InvalidArgument, &["redis+cluster://"]);
    assert_finds(&server.url(), &[]);
    for prefix in ["", "{app}:", "a{", "{}"] {
        let options = format!("{LONG_LEASE}&prefix={prefix}");
        hands_over(&server, &url(&server, &options));
        let client = connect(&server, &options);
        let names = ["a b/%", "a{b", "a{}b", "a}b", "{a}", "{}a", "锁🔒"];
        let guards = names.map(|name| (hold(client.mutex(name)), queue(&client, name)));
        let listed = resolve_within(TIMEOUT, client.list(""));
        assert_eq!(listed.iter().map(|lock| &lock.name).collect::<Vec<_>>(), names);
        for (guard, waiter) in guards {
            release(&guard);
            release(&resolve_within(NOTIFICATION_TIMEOUT, waiter));
        }
    }
    hands_over(
        &server,
        &create_restricted_user(&server, "-config -client -info -wait -@pubsub", LONG_LEASE),
    );
    assert_eq!(list_remaining_keys(&server), [""; 0]);
}

#[test]
fn a_silent_shard_loses_only_its_own_locks() {
    let server = start("redis-cluster", &["cluster-require-full-coverage no"]);
    let client = connect(&server, "lease=3s");
    let names = [0, 1, 2].map(|member| name_on(&server, member));
    let guards = names.each_ref().map(|name| hold(client.mutex(name)));
    server.pause(2).unwrap();
    wait_until("its lock is lost", || !guards[2].is_held());
    for _ in 0..2 {
        assert_fails(client.mutex(&names[2]).try_acquire(), Unavailable, &[]);
    }
    assert!(guards[0].is_held() && guards[1].is_held());
    release(&guards[0]);
    assert!(is_free(connect(&server, "").mutex(&names[0])));
    server.resume(2).unwrap();
    assert!(hold(client.mutex(&names[2])).token() > guards[2].token());
}

#[test]
fn a_slot_moves_with_its_holder_and_waiters() {
    let server = start("redis-cluster", &[]);
    let (client, name) = (connect(&server, LONG_LEASE), name_on(&server, 0));
    let (guard, waiter) = (hold(client.mutex(&name)), queue(&client, &name));
    let slot = &admin(&server, 0, &format!("CLUSTER KEYSLOT {name}"))[0];
    let [from, to] = [0, 1].map(|member| admin(&server, member, "CLUSTER MYID").concat());
    admin(&server, 1, &format!("CLUSTER SETSLOT {slot} IMPORTING {from}"));
    admin(&server, 0, &format!("CLUSTER SETSLOT {slot} MIGRATING {to}"));
    for key in admin(&server, 0, &format!("CLUSTER GETKEYSINSLOT {slot} 100")) {
        admin(&server, 0, &format!("MIGRATE 127.0.0.1 {} {key} 0 5000", server.address(1).port()));
        assert_fails(client.mutex(&name).try_acquire(), Unavailable, &["migrating"]);
    }
    for member in [1, 0, 2] {
        admin(&server, member, &format!("CLUSTER SETSLOT {slot} NODE {to}"));
    }
    assert!(!is_free(client.mutex(&name)));
    release(&guard);
    assert!(resolve_within(TIMEOUT, waiter).token() > guard.token());
}

#[test]
fn resharding_starts_no_quarantine() {
    let server = start("redis-cluster", &[]);
    let client = connect(&server, "quarantine=5s");
    let names = [0, 1].map(|member| name_on(&server, member));
    let [from, to] = [0, 1].map(|member| admin(&server, member, "CLUSTER MYID").concat());
    // The root index's slot moves, and then the slot that succeeds it.
    for _ in 0..2 {
        let is_root =
            |key: &String| admin(&server, 0, &format!("HEXISTS {key} #lockspan:server")) == ["1"];
        let root = admin(&server, 0, "KEYS #lockspan:index*").into_iter().find(is_root).unwrap();
        let slot = &admin(&server, 0, &format!("CLUSTER KEYSLOT {root}"))[0];
        admin(&server, 1, &format!("CLUSTER SETSLOT {slot} IMPORTING {from}"));
        admin(&server, 0, &format!("CLUSTER SETSLOT {slot} MIGRATING {to}"));
        for key in admin(&server, 0, &format!("CLUSTER GETKEYSINSLOT {slot} 100")) {
            admin(
                &server,
                0,
                &format!("MIGRATE 127.0.0.1 {} {key} 0 5000", server.address(1).port()),
            );
        }
        for member in [1, 0, 2] {
            admin(&server, member, &format!("CLUSTER SETSLOT {slot} NODE {to}"));
        }
        let started = connect(&server, "quarantine=5s&lazy=true");
        for name in &names {
            assert!(is_free(client.mutex(name)) && is_free(started.mutex(name)));
        }
    }
}

#[test]
fn a_cluster_failover_keeps_holders_and_waiters() {
    let server = start("redis-cluster", &[]);
    // Member 2 gives its slots to member 1, and becomes its replica.
    let primary = admin(&server, 1, "CLUSTER MYID").concat();
    wait_until("the slots have moved", || {
        let _ = server.send_redis_command(1, &["CLUSTER", "DELSLOTSRANGE", "10922", "16383"]);
        server.send_redis_command(1, &["CLUSTER", "ADDSLOTSRANGE", "10922", "16383"]).is_ok()
    });
    admin(&server, 1, "CLUSTER BUMPEPOCH");
    wait_until("it follows", || {
        server.send_redis_command(2, &["CLUSTER", "REPLICATE", &primary]).is_ok()
    });
    wait_until("it is in step", || info(&server, 1, "slave0").contains("state=online"));
    server.wait_ready().unwrap();

    let (client, name) = (connect(&server, "lease=30s"), name_on(&server, 1));
    let (guard, waiter) = (hold(client.mutex(&name)), queue(&client, &name));
    server.kill(1).unwrap();
    admin(&server, 2, "CLUSTER FAILOVER TAKEOVER");
    wait_until("the client follows", || {
        matches!(client.mutex(&name).try_acquire().wait(), Ok(None))
    });
    release(&guard);
    assert!(resolve_within(TIMEOUT, waiter).token() > guard.token());
}

#[test]
fn a_hundred_thousand_locks_are_kept_listed_and_released() {
    const COUNT: usize = 100_000;
    for setup in ["redis", "redis-cluster"] {
        let server = start(setup, &[]);
        let client = connect(&server, "lease=30s");
        let all = client.multi((0..COUNT).map(|index| format!("job/{index}")));
        let guard = resolve_within(4 * TIMEOUT, all.acquire());
        let started = Instant::now();
        assert_eq!(resolve_within(4 * TIMEOUT, connect(&server, "").list("job/")).len(), COUNT);
        println!("{setup}: listed in {:?}", started.elapsed());
        let ttl = |name: &str| {
            (0..3).find_map(|member| server.send_redis_command(member, &["PTTL", name]).ok())
        };
        let millis = || ttl("job/0").unwrap()[0].parse::<u64>().map(Duration::from_millis).unwrap();
        let mut last = millis();
        wait_until("they are renewed", || std::mem::replace(&mut last, millis()) < last);
        resolve_within(4 * TIMEOUT, guard.release());
        assert_eq!(list_remaining_keys(&server), [""; 0]);
    }
}
