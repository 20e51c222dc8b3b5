//! How many requests and transactions each operation takes, as the server counts them.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;

use lockspan::blocking::Lock;
use lockspan_servers::Action;

use crate::packets::*;
use crate::*;

fn counters(server: &Server) -> [u64; 2] {
    let (mut stream, mut status) = (TcpStream::connect(server.address(0)).unwrap(), String::new());
    stream.write_all(b"srvr").unwrap();
    stream.read_to_string(&mut status).unwrap();
    [("Received: ", 10), ("Zxid: 0x", 16)].map(|(label, radix)| {
        let value = status.lines().find_map(|line| line.strip_prefix(label));
        u64::from_str_radix(value.unwrap(), radix).unwrap()
    })
}

/// The least of several tries, since renewals and tidying may fall into any one.
fn cost(server: &Server, mut work: impl FnMut(usize)) -> (u64, u64) {
    let try_once = |number| {
        let [requests, transactions] = counters(server);
        work(number);
        let after = counters(server);
        (after[0] - requests - 1, after[1] - transactions)
    };
    (0..8).map(try_once).min().unwrap()
}

fn cycle(lock: Lock) {
    lock.acquire().unwrap().release().unwrap();
}

#[test]
fn a_cycle_is_two_transactions_and_at_most_one_read() {
    let server = Server::start("zookeeper").unwrap();
    let client = client(&server.url(), "lease=60s");
    assert_eq!(cost(&server, |n| cycle(client.mutex(format!("fresh-{n}")))), (2, 2));
    // A nested lock keeps its parent in existence.
    let _nested = client.multi(["mutex/nested", "doc/nested"]).acquire().unwrap();
    assert_eq!(cost(&server, |_| cycle(client.mutex("mutex"))), (3, 2));
    assert_eq!(cost(&server, |_| cycle(client.rwlock("doc").read())), (3, 2));
    assert_eq!(cost(&server, |_| cycle(client.semaphore("pool", 4))), (3, 2));

    let many = client.multi((0..100).map(|number| format!("many-{number}")));
    let (requests, transactions) = cost(&server, |_| cycle(many.clone()));
    assert!(requests < 16 && transactions < 10, "{requests} {transactions}");

    let _held = client.mutex("mutex").acquire().unwrap();
    assert_eq!(cost(&server, |_| cycle(client.mutex("mutex"))), (0, 0));
}

#[test]
fn a_timeout_names_the_holder_without_listing_the_queue_again() {
    let server = Server::start("zookeeper").unwrap();
    let holder = client(&server.url(), "lease=60s&label=first-holder");
    let _guard = holder.mutex("job").acquire().unwrap();
    // The watch flag follows the path.
    let is_listing = |packet: &[u8]| is_request(packet, &[MULTI_READ], "/job\0");
    let (interceptor, listing_count) = inject_faults(&server, 0, || Action::Forward, is_listing);
    let waiter = client(interceptor.url(), "lease=60s");
    let _first_waiter = waiter.as_async().mutex("job").acquire();
    wait_until("the waiter watches the holder's node", || server.count_watches().unwrap() == 2);

    let initial_count = listing_count.load(SeqCst);
    let error = waiter.mutex("job").timeout(Duration::from_secs(1)).acquire().unwrap_err();
    assert!(error.to_string().contains("first-holder"), "{error}");
    assert_eq!(listing_count.load(SeqCst), initial_count + 1);
}

/// Before 3.7.2 and 3.8.2, the token of a batched acquire is the zxid in the response's header.
#[test]
#[ignore = "slow"]
fn the_oldest_server_needs_no_extra_request_for_a_token() {
    let server = Server::start("zookeeper-oldest").unwrap();
    let clients = [(); 4].map(|()| client(&server.url(), "lease=60s"));
    assert_eq!(cost(&server, |n| cycle(clients[0].mutex(format!("fresh-{n}")))), (2, 2));

    let start_acquire =
        |index: usize| clients[index % 4].as_async().mutex(format!("many/{index}")).acquire();
    let mut guards = Vec::new();
    for start_index in (0..2000).step_by(20) {
        let acquires: Vec<_> = (start_index..start_index + 20).map(start_acquire).collect();
        guards.extend(acquires.into_iter().map(|acquire| acquire.wait().unwrap()));
    }
    let locks = clients[0].list("many/").unwrap();
    assert_eq!(locks.len(), guards.len());
    for lock in locks {
        let index: usize = lock.name["many/".len()..].parse().unwrap();
        assert_eq!(lock.holders[0].token, Some(guards[index].token()), "{}", lock.name);
    }
}

#[test]
fn claims_do_not_read_a_large_directory_in_which_nothing_expires() {
    let server = Server::start("zookeeper").unwrap();
    let is_listing = |packet: &[u8]| is_request(packet, &[GET_CHILDREN], "/__lockspan_records__");
    let (interceptor, listing_count) = inject_faults(&server, 0, || Action::Forward, is_listing);
    let client = client(interceptor.url(), "lease=60s");
    let claim_all = |indices: std::ops::Range<usize>| {
        for index in indices {
            client.as_async().claim(format!("job-{index}"), HOUR).wait().unwrap().unwrap();
        }
    };
    claim_all(0..400);
    let initial_count = listing_count.load(SeqCst);
    claim_all(400..1200);
    assert!(initial_count > 0);
    assert_eq!(listing_count.load(SeqCst), initial_count);
}
