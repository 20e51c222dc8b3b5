//! One client at ten times its link's capacity, on each store and round-trip time.
//!
//! | Variable | Default |
//! |---|---|
//! | `LOCKSPAN_OVERLOAD_SETUPS` | `redis,zookeeper,etcd,postgres` |
//! | `LOCKSPAN_OVERLOAD_ROUND_TRIPS_MS` | `0,100,300` |
//! | `LOCKSPAN_OVERLOAD_SECONDS` | `30` |
//! | `LOCKSPAN_OVERLOAD_BYTES_PER_SECOND` | `256000`, in each direction |

use std::time::{Duration, Instant};

use lockspan::{Client, ErrorKind, Guard};
use lockspan_servers::Server;
use lockspan_test_support::{TIMEOUT, ms};

use crate::load::CallKind::{self, Claim, List, Release, TimedAcquire, Try};
use crate::load::{Completion, LISTED_PREFIX, LoadGenerator};
use crate::read_variable;

const OVERLOAD_FACTOR: f64 = 10.0;
const CLOSED_LOOP_CONCURRENCY: usize = 512;
const CAPACITY_WARM_UP: Duration = ms(3000);
const CAPACITY_DURATION: Duration = ms(4000);
const HELD_LOCK_COUNT: usize = 10;
const MAX_MEMORY_GROWTH_MIB: f64 = 100.0;
/// The scheduler allows a fixed queueing delay, so a shorter round trip counts as this long.
const MIN_ROUND_TRIP: Duration = ms(25);

struct Measurement {
    /// Successful calls a second with a bounded number of callers: acquires, then claims.
    capacities: [f64; 2],
    /// The same during the overload.
    rates: [f64; 2],
    list_count: usize,
    rejected_count: usize,
    /// Failures other than `Limit`.
    failed_count: usize,
    lost_lock_count: usize,
    memory_growth_mib: f64,
    /// Sorted. A failed release counts as `TIMEOUT`.
    release_latencies: Vec<Duration>,
    recovery_time: Duration,
}

impl Measurement {
    /// Acquires and claims share the link, so their fractions of capacity add up.
    fn compute_utilisation(&self) -> f64 {
        self.rates.iter().zip(self.capacities).map(|(rate, capacity)| rate / capacity).sum()
    }
}

fn read_resident_mib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

fn count_successes(completions: &[Completion], kinds: &[CallKind]) -> usize {
    completions.iter().filter(|it| kinds.contains(&it.kind) && it.result.is_ok()).count()
}

/// Returns the rate of successful calls of `kinds` when each caller waits for its previous call.
fn measure_capacity(load: &mut LoadGenerator, kinds: &[CallKind]) -> f64 {
    let (started_at, mut next_kinds, mut success_count) = (Instant::now(), kinds.iter().cycle(), 0);
    while started_at.elapsed() < CAPACITY_WARM_UP + CAPACITY_DURATION {
        while load.count_pending_calls() < CLOSED_LOOP_CONCURRENCY {
            load.start_call(*next_kinds.next().unwrap());
        }
        let completions = load.collect_completions();
        if started_at.elapsed() > CAPACITY_WARM_UP {
            success_count += count_successes(&completions, kinds);
        }
    }
    load.drain_calls();
    success_count as f64 / CAPACITY_DURATION.as_secs_f64()
}

/// Returns the longer latency of a try and a concurrent claim, or `None` if either fails.
fn measure_call_latency(client: &Client, name: &str) -> Option<Duration> {
    let started_at = Instant::now();
    let (attempt, claim) = (client.mutex(name).try_acquire(), client.claim(name, TIMEOUT));
    let (guard, id) = (attempt.wait(), claim.wait());
    (matches!(guard, Ok(Some(_))) && matches!(id, Ok(Some(_)))).then(|| started_at.elapsed())
}

/// Returns the time until calls start that take at most 1.5 times `idle_latency`.
fn measure_recovery(client: &Client, idle_latency: Duration) -> Duration {
    let ended_at = Instant::now();
    let max_latency = idle_latency * 3 / 2 + MIN_ROUND_TRIP;
    // Each probe has its own thread, so that a slow probe does not delay the next.
    std::thread::scope(|scope| {
        let (sender, receiver) = std::sync::mpsc::channel();
        for index in 0.. {
            let (sender, started_after) = (sender.clone(), ended_at.elapsed());
            scope.spawn(move || {
                let latency = measure_call_latency(client, &format!("recovery-{index}"));
                if latency.is_some_and(|latency| latency <= max_latency) {
                    let _ = sender.send(started_after);
                }
            });
            match receiver.recv_timeout(ms(100)) {
                Ok(recovery_time) => return recovery_time,
                Err(_) if started_after > TIMEOUT => break,
                Err(_) => {}
            }
        }
        TIMEOUT
    })
}

fn measure_overload(setup: &str, round_trip: Duration, seconds: u64) -> Measurement {
    let server = Server::start(setup).unwrap();
    let (proxy, url) = server.proxy().unwrap();
    let client = lockspan::connect(url).wait().unwrap();
    proxy.delay(round_trip / 2);
    let acquire_locks = |prefix: &str, count: usize| -> Vec<Guard> {
        let start_acquire = |index| client.mutex(format!("{prefix}{index}")).acquire();
        let acquires = Vec::from_iter((0..count).map(start_acquire));
        acquires.into_iter().map(|acquire| acquire.wait().unwrap()).collect()
    };
    let held_guards = acquire_locks(LISTED_PREFIX, HELD_LOCK_COUNT);
    let mut unrelated_guards = acquire_locks("unrelated/", seconds as usize);
    proxy.limit_bandwidth(
        read_variable("LOCKSPAN_OVERLOAD_BYTES_PER_SECOND", "256000").parse().unwrap(),
    );
    let idle_latencies = ["idle-0", "idle-1"].map(|name| measure_call_latency(&client, name));
    let idle_latency = idle_latencies[1].expect("an idle client's calls succeed");

    let mut load = LoadGenerator::new(client.clone());
    let capacities = [&[Try, TimedAcquire][..], &[Claim]].map(|it| measure_capacity(&mut load, it));
    // Each of the four kinds offers a quarter of the overload. A listing counts as ten acquires.
    let mut offers = [
        (Try, capacities[0]),
        (TimedAcquire, capacities[0]),
        (Claim, capacities[1]),
        (List, capacities[0] / 10.0),
    ]
    .map(|(kind, capacity)| (kind, capacity * OVERLOAD_FACTOR / 4.0, 0_u64));
    let initial_mib = read_resident_mib();
    let mut measurement = Measurement {
        capacities,
        rates: [0.0; 2],
        list_count: 0,
        rejected_count: 0,
        failed_count: 0,
        lost_lock_count: 0,
        memory_growth_mib: 0.0,
        release_latencies: Vec::new(),
        recovery_time: Duration::ZERO,
    };
    let (started_at, mut released_count) = (Instant::now(), 0);
    while started_at.elapsed().as_secs() < seconds {
        let elapsed = started_at.elapsed();
        for (kind, rate, started_count) in &mut offers {
            while (*started_count as f64) < *rate * elapsed.as_secs_f64() {
                load.start_call(*kind);
                *started_count += 1;
            }
        }
        if elapsed > ms(500 + 1000 * released_count)
            && let Some(guard) = unrelated_guards.pop()
        {
            load.start_release(&guard);
            released_count += 1;
            measurement.memory_growth_mib =
                measurement.memory_growth_mib.max(read_resident_mib() - initial_mib);
        }
        let completions = load.collect_completions();
        for (rate, kinds) in measurement.rates.iter_mut().zip([&[Try, TimedAcquire][..], &[Claim]])
        {
            *rate += count_successes(&completions, kinds) as f64 / seconds as f64;
        }
        record_completions(&mut measurement, &completions);
    }
    measurement.recovery_time = std::thread::scope(|scope| {
        let recovery = scope.spawn(|| measure_recovery(&client, idle_latency));
        record_completions(&mut measurement, &load.drain_calls());
        recovery.join().unwrap()
    });
    measurement.lost_lock_count = held_guards.iter().filter(|guard| !guard.is_held()).count();
    measurement.release_latencies.sort();
    proxy.heal();
    client.close().wait().unwrap();
    measurement
}

fn record_completions(measurement: &mut Measurement, completions: &[Completion]) {
    for Completion { kind, result, latency } in completions {
        match (kind, result.as_ref().map_err(lockspan::Error::kind)) {
            (Release, Ok(())) => measurement.release_latencies.push(*latency),
            (Release, Err(_)) => measurement.release_latencies.push(TIMEOUT),
            (_, Ok(())) => measurement.list_count += usize::from(*kind == List),
            (_, Err(ErrorKind::Limit)) => measurement.rejected_count += 1,
            (_, Err(_)) => measurement.failed_count += 1,
        }
    }
}

#[test]
#[ignore = "takes 11 minutes; `make test-all` runs it"]
fn ten_times_the_capacity_costs_no_lock_and_no_throughput() {
    let seconds = read_variable("LOCKSPAN_OVERLOAD_SECONDS", "30").parse().unwrap();
    let mut violations = Vec::new();
    println!(
        "\n| Store | Round trip | Capacity, acquires and claims a second | In overload | Of capacity | Lists | `Limit` | Other failures | Locks lost | Memory growth | Release, median and maximum | In round trips | Recovery |"
    );
    for setup in
        read_variable("LOCKSPAN_OVERLOAD_SETUPS", "redis,zookeeper,etcd,postgres").split(',')
    {
        for millis in read_variable("LOCKSPAN_OVERLOAD_ROUND_TRIPS_MS", "0,100,300").split(',') {
            let round_trip = ms(millis.parse().unwrap());
            let measurement = measure_overload(setup, round_trip, seconds);
            let Measurement { capacities, rates, release_latencies, recovery_time, .. } =
                &measurement;
            let Measurement {
                list_count,
                rejected_count,
                failed_count,
                lost_lock_count,
                memory_growth_mib,
                ..
            } = measurement;
            let utilisation = measurement.compute_utilisation();
            let latencies = [release_latencies.len() / 2, release_latencies.len() - 1]
                .map(|index| release_latencies[index]);
            let round_trips =
                latencies.map(|it| it.div_duration_f64(round_trip.max(MIN_ROUND_TRIP)));
            println!(
                "| {setup} | {millis} ms | {capacities:.0?} | {rates:.0?} | {:.0}% | {list_count} | {rejected_count} | {failed_count} | {lost_lock_count} | {memory_growth_mib:.0} MiB | {latencies:.0?} | {round_trips:.1?} | {recovery_time:.1?} |",
                100.0 * utilisation
            );
            // A PostgreSQL connection has no pipelining, so each request can wait for another.
            let time_factor = if setup.starts_with("postgres") { 2 } else { 1 };
            let checks = [
                (lost_lock_count == 0, "a held lock was lost"),
                (utilisation >= 0.8, "throughput fell below 80% of capacity"),
                (memory_growth_mib <= MAX_MEMORY_GROWTH_MIB, "memory grew past its bound"),
                (
                    round_trips[1] <= f64::from(5 * time_factor),
                    "a release took too many round trips",
                ),
                (*recovery_time <= ms(2000) * time_factor, "recovery took too long"),
            ];
            let failed_checks = checks.into_iter().filter(|(has_passed, _)| !has_passed);
            violations
                .extend(failed_checks.map(|(_, text)| format!("{setup}, {millis} ms: {text}")));
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}
