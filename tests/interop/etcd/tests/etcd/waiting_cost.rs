//! The server's traffic for each grant, beside etcd's Go mutex. `LOCKSPAN_CLIENT_COUNTS` lists the
//! numbers of waiting clients.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, thread};

use crate::long_queues::{count_watch_events, read_metric};
use crate::peer::Child;
use crate::*;

/// Each client enqueues again as soon as it has released, until both counts are reached.
const MIN_CYCLE_COUNT: usize = 2;
const MIN_GRANT_COUNT: usize = 1500;

/// Returns the lock that the client with an index acquires.
type CreateLock = fn(&Client, usize) -> Lock;

/// Forwards gRPC connections to `target`. Returns its address, and the count of forwarded bytes.
fn start_counting_relay(target: SocketAddr) -> (SocketAddr, Arc<AtomicU64>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, byte_count) = (listener.local_addr().unwrap(), Arc::new(AtomicU64::new(0)));
    let counter = byte_count.clone();
    let forward = move |source: Arc<TcpStream>, sink: Arc<TcpStream>| {
        let (counter, mut buffer) = (counter.clone(), [0; 4096]);
        sink.set_nodelay(true).unwrap();
        thread::spawn(move || {
            while let Ok(length @ 1..) = (&*source).read(&mut buffer)
                && (&*sink).write_all(&buffer[..length]).is_ok()
            {
                counter.fetch_add(length as u64, Relaxed);
            }
            let _ = sink.shutdown(Shutdown::Both);
        });
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten().map(Arc::new) {
            // A client fetches `/metrics` once, over HTTP/1, which is no cost of a grant.
            let mut first_byte = [0];
            if client.peek(&mut first_byte).is_err() || first_byte == *b"G" {
                continue;
            }
            let Ok(server) = TcpStream::connect(target).map(Arc::new) else { return };
            forward(client.clone(), server.clone());
            forward(server, client);
        }
    });
    (address, byte_count)
}

/// Runs `create_lock`, or else the Go mutex, on a new server. Prints the cost of a grant, and returns
/// its TCP bytes and watch events.
fn measure_grant(label: &str, client_count: usize, create_lock: Option<CreateLock>) -> (f64, f64) {
    let server = start("etcd", &[]);
    let cycle_count = MIN_CYCLE_COUNT.max(MIN_GRANT_COUNT / client_count);
    let (address, byte_count) = start_counting_relay(server.address(0));
    let read_counters = || {
        let [sent, received] = ["sent", "received"]
            .map(|it| read_metric(&server, &format!("etcd_network_client_grpc_{it}_bytes_total")));
        [byte_count.load(Relaxed) as f64, sent + received, count_watch_events(&server)]
    };
    // The gate holds both queues until every client waits. Its requests bypass the relay.
    let gate = connect(&server.url(), LONG_LEASE);
    let gate_locks = [gate.mutex("a"), gate.semaphore("a", 4).permits(4)];
    let guards = gate_locks.map(acquire);
    let open_gate = || {
        let count_keys = || etcdctl_json(&server, "get a --prefix --limit=1")["count"].clone();
        wait_for_value(count_keys, |count| *count == client_count + guards.len());
        guards.iter().for_each(|guard| guard.release().wait().unwrap());
    };
    let (before, after) = if let Some(create_lock) = create_lock {
        let url = server.url_at(&[address]);
        let clients: Vec<_> = (0..client_count).map(|_| connect(&url, "lease=60s")).collect();
        let before = read_counters();
        thread::scope(|scope| {
            for (index, client) in clients.iter().enumerate() {
                let run_cycle =
                    move |_| create_lock(client, index).acquire().wait()?.release().wait();
                scope.spawn(move || (0..cycle_count).try_for_each(run_cycle).unwrap());
            }
            open_gate();
        });
        (before, read_counters())
    } else {
        let mut peer = Child::spawn_go_client(address, "a");
        peer.run_command(&format!("connect {client_count}"));
        let before = read_counters();
        peer.write_line(&format!("contend {cycle_count}"));
        open_gate();
        peer.read_line();
        (before, read_counters())
    };
    let grant_count = (client_count * cycle_count) as f64;
    let [tcp_bytes, message_bytes, events] =
        [0, 1, 2].map(|index| (after[index] - before[index]) / grant_count);
    println!("{client_count:>7} {label:<22} {tcp_bytes:>9.0} {message_bytes:>13.0} {events:>6.1}");
    (tcp_bytes, events)
}

#[test]
#[ignore = "slow"]
fn the_cost_of_a_grant_does_not_grow_with_the_queue() {
    let workloads: [(&str, CreateLock); 3] = [
        ("mutex", |client, _| client.mutex("a")),
        ("4 readers per writer", |client, index| match index % 5 {
            0 => client.rwlock("a").write(),
            _ => client.rwlock("a").read(),
        }),
        ("semaphore of 4", |client, _| client.semaphore("a", 4)),
    ];
    let client_counts = env::var("LOCKSPAN_CLIENT_COUNTS").unwrap_or("30,300,1000".into());
    println!("\nclients workload               TCP bytes message bytes events");
    for client_count in client_counts.split(',').map(|count| count.parse().unwrap()) {
        let (go_bytes, _) = measure_grant("Go mutex", client_count, None);
        for (label, create_lock) in workloads {
            let (bytes, events) = measure_grant(label, client_count, Some(create_lock));
            // Renewals add bytes in proportion to the duration, so the bound is loose.
            assert!(events < 12.0 && bytes < 8.0 * go_bytes, "{label}");
        }
    }
}
