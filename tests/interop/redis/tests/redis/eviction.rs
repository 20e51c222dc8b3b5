//! Locks on a full cache that evicts thousands of keys a second, with default settings.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use lockspan::Client;
use lockspan_servers::Server;

use crate::support::*;

const WRITES_PER_BATCH: usize = 100;
/// With `WRITES_PER_BATCH`, up to 5,000 writes a second.
const BATCH_INTERVAL: Duration = Duration::from_millis(20);
const MAX_RUN_TIME: Duration = Duration::from_secs(600);
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Results {
    pub overlap_count: u64,
    /// The share of tries on new names that were granted.
    pub try_share: f64,
    pub evictions_per_second: f64,
    pub grants_per_second: f64,
}

fn write_cache(server: &Server, member: usize, is_running: &dyn Fn() -> bool) {
    let mut tags = (0..).map(|index| format!("{{{index}}}"));
    let tag = tags.find(|tag| server.send_redis_command(member, &["EXISTS", tag]).is_ok()).unwrap();
    let mut connection = BufReader::new(TcpStream::connect(server.address(member)).unwrap());
    let (value, mut reply) = ("x".repeat(200), String::new());
    for batch in (0..).take_while(|_| is_running()) {
        let write = |index| format!("SET {tag}{batch}/{index} {value} EX 3600\r\n");
        let writes: String = (0..WRITES_PER_BATCH).map(write).collect();
        connection.get_mut().write_all(writes.as_bytes()).unwrap();
        for _ in 0..WRITES_PER_BATCH {
            reply.clear();
            connection.read_line(&mut reply).unwrap();
        }
        thread::sleep(BATCH_INTERVAL);
    }
}

/// Runs eight callers on one mutex for `grant_count` grants, beside tries on new names.
pub fn contend(setup: &str, policy: &str, options: &str, grant_count: u64) -> Results {
    let server = &start(setup, &["maxmemory 12mb", &format!("maxmemory-policy {policy}")]);
    let members = 0..server.member_count();
    let count_evictions = |member| info(server, member, "evicted_keys").parse::<u64>().unwrap();
    let (is_stopped, started) = (&AtomicBool::new(false), Instant::now());
    let is_running = &|| !is_stopped.load(SeqCst) && started.elapsed() < MAX_RUN_TIME;
    let [grants, holders, overlaps, last_token] = &[0; 4].map(AtomicU64::new);
    let is_contending = &|| is_running() && grants.load(SeqCst) < grant_count;
    // Each eviction of a slot's index starts a quarantine, and several can follow each other.
    let evicts_slot_indexes = setup == "redis-cluster" && policy.starts_with("allkeys");
    let acquire_timeout = if evicts_slot_indexes { MAX_RUN_TIME } else { ACQUIRE_TIMEOUT };
    let run_caller = &|client: &Client| {
        while is_contending() {
            let guard = resolve_within(acquire_timeout, client.mutex("hot").acquire());
            let is_alone = holders.fetch_add(1, SeqCst) == 0;
            let is_in_order = last_token.swap(guard.token(), SeqCst) < guard.token();
            overlaps.fetch_add(u64::from(!(is_alone && is_in_order)), SeqCst);
            // Some holds are long enough for the key to be evicted under them.
            if grants.fetch_add(1, SeqCst) % 100 == 0 {
                thread::sleep(2 * BATCH_INTERVAL);
            }
            holders.fetch_sub(1, SeqCst);
            let _lost_or_released = guard.release().wait();
        }
    };
    thread::scope(|scope| {
        let _stop = SetOnDrop(is_stopped);
        for member in members.clone() {
            scope.spawn(move || write_cache(server, member, is_running));
        }
        wait_until("it is full", || members.clone().all(|member| count_evictions(member) > 0));
        let clients = [(); 4].map(|()| connect(server, options));
        let (contention_started, evictions_before) = (Instant::now(), count_evictions(0));
        for index in 0..2 * clients.len() {
            let client = clients[index / 2].clone();
            scope.spawn(move || run_caller(&client));
        }
        let try_new_name = |index: usize| {
            thread::sleep(Duration::from_millis(2));
            matches!(clients[0].mutex(format!("free/{index}")).try_acquire().wait(), Ok(Some(_)))
        };
        let tries: Vec<_> = (0..).take_while(|_| is_contending()).map(try_new_name).collect();
        assert!(grants.load(SeqCst) >= grant_count, "{policy}: too few grants in {MAX_RUN_TIME:?}");
        let seconds = contention_started.elapsed().as_secs_f64();
        Results {
            overlap_count: overlaps.load(SeqCst),
            try_share: tries.iter().filter(|is_granted| **is_granted).count() as f64
                / tries.len() as f64,
            evictions_per_second: (count_evictions(0) - evictions_before) as f64 / seconds,
            grants_per_second: grant_count as f64 / seconds,
        }
    })
}

#[test]
fn a_full_cache_that_evicts_locks_first_serves_normally() {
    let results = contend("redis", "volatile-ttl", "quarantine=3s", 2000);
    assert_eq!(results.overlap_count, 0);
    assert!(results.try_share >= 0.99, "{}", results.try_share);
}
