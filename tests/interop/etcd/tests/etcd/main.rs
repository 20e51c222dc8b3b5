//! What is particular to etcd. The behaviour suite covers what all stores share.

mod access;
mod compaction;
mod credentials;
mod doctor;
mod elections;
mod endpoints;
mod expiry;
mod failover;
mod foreign;
mod format;
mod grpc_proxy;
mod history;
mod holder_watches;
mod lease_transfer;
mod long_queues;
mod peer;
mod queues;
mod retries;
mod scale;
mod waiting_cost;

use std::thread::sleep;
use std::time::{Duration, Instant};

use lockspan::{Client, ErrorKind, Guard, Lock, Pending, Result};
use lockspan_servers::{Server, Setup, with_options};
use lockspan_test_support::{HOUR, TIMEOUT, expect_error, run_job, wait_for_value, with_login};

/// Exceeds `TIMEOUT`, so no test passes because of a lease expiry.
const LONG_LEASE: &str = "lease=10m";

fn start(setup: &str, flags: &[&str]) -> Server {
    let setup: Setup = setup.parse().unwrap();
    flags.iter().fold(setup, |setup, flag| setup.config(*flag)).start().unwrap()
}

fn try_connect(url: &str) -> Result<Client> {
    lockspan::connect(with_options(url, "connect_timeout=20s")).wait()
}

fn connect(url: &str, options: &str) -> Client {
    try_connect(&with_options(url, &format!("attempt_timeout=10s&{options}"))).unwrap()
}

fn acquire(lock: Lock) -> Guard {
    lock.timeout(TIMEOUT).acquire().wait().unwrap()
}

fn cycle(lock: Lock) -> u64 {
    let guard = acquire(lock);
    guard.release().wait().unwrap();
    guard.token()
}

fn is_busy(lock: Lock) -> bool {
    lock.try_acquire().wait().unwrap().inspect(|guard| guard.release().wait().unwrap()).is_none()
}

/// Starts an acquire of the mutex, and returns once it is the `position`th waiter.
fn queue(client: &Client, name: &str, position: usize) -> Pending<Guard> {
    let waiter = client.mutex(name).timeout(2 * TIMEOUT).acquire();
    wait_for_waiters(client, name, position);
    waiter
}

fn wait_for_waiters(client: &Client, name: &str, count: usize) {
    let waiters = || client.inspect(name).wait().map(|info| info.waiters.len());
    wait_for_value(waiters, |waiters| *waiters == Ok(count)).unwrap();
}

fn etcdctl(server: &Server, line: &str) -> String {
    server.run_etcdctl(&line.split(' ').collect::<Vec<_>>()).unwrap()
}

fn etcdctl_json(server: &Server, line: &str) -> serde_json::Value {
    serde_json::from_str(&etcdctl(server, &format!("{line} --write-out=json"))).unwrap()
}

fn revision(server: &Server) -> u64 {
    etcdctl_json(server, "get any")["header"]["revision"].as_u64().unwrap()
}

/// Returns the stored keys, except the epoch key that a client keeps after a request with an
/// unknown outcome.
fn keys(server: &Server) -> Vec<String> {
    server
        .list_keys()
        .unwrap()
        .into_iter()
        .filter(|key| !key.contains("#lockspan-epoch-"))
        .collect()
}

/// Enables authentication, and returns the URL of a user with access to the keys under `/app/`.
fn require_users(server: &Server) -> String {
    for line in [
        "user add root:root-secret",
        "user grant-role root root",
        "role add app",
        "role grant-permission app --prefix=true readwrite /app/",
        "user add app:hunter2",
        "user grant-role app app",
        "auth enable",
    ] {
        etcdctl(server, line);
    }
    with_login(&server.url(), "app:hunter2")
}

/// Fills a database with a small quota until it raises its alarm.
fn fill(server: &Server) {
    let value = "x".repeat(120_000);
    let rejection = (0..200).find_map(|_| server.run_etcdctl(&["put", "filler", &value]).err());
    assert!(rejection.unwrap().to_string().contains("space exceeded"));
    wait_for_value(|| etcdctl(server, "alarm list"), |alarms| alarms.contains("NOSPACE"));
}
