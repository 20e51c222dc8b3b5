//! Batches, watches and handoffs.

use std::collections::HashSet;

use crate::long_queues::read_metric;
use crate::*;

#[test]
fn a_cycle_of_any_lock_is_two_writes() {
    let server = start("etcd", &[]);
    let client = connect(&server.url(), LONG_LEASE);
    cycle(client.mutex("first"));
    for lock in [client.mutex("a"), client.rwlock("b").read(), client.semaphore("c", 4)] {
        let before = revision(&server);
        cycle(lock);
        assert_eq!(revision(&server) - before, 2);
    }
}

#[test]
fn keys_are_used_again_since_etcd_reads_past_deleted_ones() {
    let server = start("etcd", &[]);
    let (client, other) = (connect(&server.url(), ""), connect(&server.url(), ""));
    for rivals in [0, 3] {
        let take_turns = |client: &Client| -> Vec<_> {
            let hold = |_| {
                let guard = acquire(client.mutex("a"));
                let ticket = (guard.token(), guard.location().unwrap());
                guard.release().wait().unwrap();
                ticket
            };
            (0..100).map(hold).collect()
        };
        let (tokens, keys): (HashSet<_>, HashSet<_>) = std::thread::scope(|scope| {
            let clients = [&client, &other].into_iter().cycle().take(1 + rivals);
            let callers: Vec<_> = clients.map(|it| scope.spawn(move || take_turns(it))).collect();
            callers.into_iter().flat_map(|caller| caller.join().unwrap()).unzip()
        });
        assert_eq!(tokens.len(), 100 * (1 + rivals));
        assert!(keys.len() <= 1 + 20 * rivals, "{} keys", keys.len());
    }
}

#[test]
fn an_eviction_spares_the_next_ticket_at_the_same_key() {
    let server = start("etcd", &[]);
    let (client, other) = (connect(&server.url(), ""), connect(&server.url(), ""));
    let first = acquire(client.mutex("a"));
    let holders = other.inspect("a").wait().unwrap().holders;
    first.release().wait().unwrap();
    let second = acquire(client.mutex("a"));
    assert_eq!(second.location(), first.location());
    other.evict("a", holders).wait().unwrap();
    second.release().wait().unwrap();
}

#[test]
fn acquires_of_many_names_share_transactions() {
    let server = start("etcd", &[]);
    let client = connect(&server.url(), "");
    let before = revision(&server);
    cycle(client.multi((0..600).map(|number| number.to_string())));
    assert!(revision(&server) - before < 100);
}

#[test]
fn a_low_limit_on_transactions_splits_them() {
    let server = start("etcd", &["--max-txn-ops=5"]);
    cycle(connect(&server.url(), "").multi((0..100).map(|number| number.to_string())));
    assert_eq!(keys(&server), [""; 0]);
}

#[test]
fn many_waiters_are_granted_in_order_with_increasing_tokens() {
    let server = start("etcd", &[]);
    let (client, other) = (connect(&server.url(), ""), connect(&server.url(), ""));
    let crowd: Vec<_> = (0..300).map(|_| client.mutex("a").timeout(TIMEOUT).acquire()).collect();
    wait_for_waiters(&other, "a", 299);
    assert!(is_busy(other.mutex("a")) && is_busy(other.rwlock("a").read()));
    let last = queue(&other, "a", 300);
    let tokens: Vec<_> =
        crowd.into_iter().chain([last]).map(|it| it.wait().unwrap().token()).collect();
    assert!(tokens.is_sorted_by(|earlier, later| earlier < later), "{tokens:?}");
}

#[test]
fn a_queue_longer_than_one_read_is_judged_whole() {
    let server = start("etcd", &[]);
    let (client, other) = (connect(&server.url(), ""), connect(&server.url(), ""));
    let _below = acquire(client.multi((0..200).map(|number| format!("a/{number}"))));
    assert!(!is_busy(other.mutex("a")));
    let _writer = acquire(client.mutex("a"));
    assert!(is_busy(connect(&server.url(), "").rwlock("a").read()));

    let _permits: Vec<_> = (0..50).map(|_| acquire(client.semaphore("s", 51))).collect();
    assert!(is_busy(other.semaphore("s", 51).permits(2)));
    assert!(!is_busy(other.semaphore("s", 51)));
}

#[test]
fn one_of_many_tries_wins_and_the_busy_ones_write_nothing() {
    let server = start("etcd", &[]);
    let client = connect(&server.url(), "");
    let before = revision(&server);
    let tries: Vec<_> = (0..200).map(|_| client.mutex("a").try_acquire()).collect();
    let guards: Vec<_> = tries.into_iter().filter_map(|it| it.wait().unwrap()).collect();
    assert_eq!(guards.len(), 1);
    assert!(revision(&server) - before < 10);
    client.flush().wait().unwrap();
    let before = revision(&server);
    assert!(is_busy(client.mutex("a")));
    assert_eq!(revision(&server), before);
}

#[test]
fn a_release_wakes_the_same_client_without_a_round_trip() {
    let server = start("etcd", &[]);
    let (proxy, url) = server.proxy().unwrap();
    let client = connect(&url, LONG_LEASE);
    let guard = acquire(client.mutex("a"));
    let (second, third) = (queue(&client, "a", 1), queue(&client, "a", 2));
    // Only the watch can grant this, so by then the client follows the queue.
    guard.release().wait().unwrap();
    let second = second.wait().unwrap();
    proxy.black_hole();
    drop(second);
    assert!(third.wait().unwrap().is_held());
    proxy.heal();
}

#[test]
fn a_holder_is_notified_at_once_of_a_deletion() {
    let server = start("etcd", &[]);
    let (client, operator) = (connect(&server.url(), LONG_LEASE), connect(&server.url(), ""));
    let [deleted, evicted, kept] = ["a", "b", "c"].map(|name| acquire(client.mutex(name)));
    etcdctl(&server, &format!("del {}", deleted.location().unwrap()));
    let just_granted = acquire(client.mutex("d"));
    for name in ["d", "b"] {
        assert_eq!(operator.force_release(name).wait().unwrap().len(), 1);
    }
    wait_for_value(
        || [&deleted, &evicted, &just_granted].map(Guard::is_held),
        |it| *it == [false; 3],
    );
    assert!(kept.is_held());
}

#[test]
fn a_try_is_one_request_while_names_stay_free_or_stay_busy() {
    const TXN_COUNT: &str = r#"grpc_server_started_total{grpc_method="Txn",grpc_service="etcdserverpb.KV",grpc_type="unary"}"#;
    let server = start("etcd", &[]);
    let [client, other] = [(); 2].map(|()| connect(&server.url(), LONG_LEASE));
    let _guard = acquire(other.mutex("busy"));
    cycle(client.mutex("first"));
    let count_requests = |name: &str| {
        let initial_count = read_metric(&server, TXN_COUNT);
        (0..100).for_each(|_| assert_eq!(is_busy(client.mutex(name)), name == "busy"));
        read_metric(&server, TXN_COUNT) - initial_count
    };
    // A granted try is followed by its release.
    assert!((200.0..210.0).contains(&count_requests("free")));
    let initial_revision = revision(&server);
    assert!((100.0..110.0).contains(&count_requests("busy")));
    assert_eq!(revision(&server), initial_revision);
    assert!((210.0..230.0).contains(&count_requests("free")));
}
