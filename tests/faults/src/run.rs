//! Runs rounds of faults on each setup, and waits for recovery after each round.

use std::collections::BTreeMap;
use std::io;
use std::iter;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use lockspan_behaviour::registry::RELEASED_DRIVER;
use lockspan_servers::{Setup, Store, Topology};
use lockspan_test_support::ms;

use crate::actor::{Actor, Role};
use crate::check::{self, CheckResult, RECOVERY_LIMIT};
use crate::environment::{SLOT_COUNT, TestEnvironment, configure_for_faults, now};
use crate::fault::{Fault, FaultShuffler};
use crate::history::{History, Recovery, Span, Time};
use crate::inject::{SmallDisk, StoreFault, inject_client_fault};
use crate::observer;
use crate::worker::Worker;

/// The duration for which a round injects client faults.
const ROUND_DURATION: Duration = ms(4500);
/// The number of clients that a round targets. The others compete for their locks.
const TARGET_COUNT: usize = 3;
/// The wall-clock limit on a recovery, for a machine so loaded that all time counts as stalled.
const MAX_RECOVERY_WAIT: Duration = Duration::from_secs(300);

#[derive(Clone, Debug)]
pub struct Plan {
    /// Determines each setup's faults and each actor's choices, but not their interleaving.
    pub seed: u64,
    pub setups: Vec<String>,
    pub drivers: Vec<String>,
    /// The run continues until each store has had `faults` faults, and the total of `grants` is
    /// reached.
    pub faults: usize,
    pub grants: u64,
    /// Grants are paced to complete within 90% of this, and no round starts after it.
    pub duration: Duration,
    /// The faults to choose from.
    pub kinds: Vec<Fault>,
    /// A program that replaces every driver, and the name of the bug that it must have.
    pub mutant: Option<(PathBuf, String)>,
}

impl Default for Plan {
    fn default() -> Self {
        let words = |text: &str| text.split(' ').map(str::to_owned).collect();
        // These two change the environment of the whole run.
        let kinds = Fault::ALL
            .iter()
            .map(|it| it.0)
            .filter(|fault| !matches!(fault, Fault::FullDisk | Fault::SilentAddress));
        Self {
            seed: fastrand::u32(..).into(),
            setups: words(
                "local zookeeper-ensemble etcd-cluster redis redis-sentinel redis-cluster redis-haproxy postgres-sync-standby postgres-async-standby",
            ),
            drivers: words("rust java python node"),
            faults: 60,
            grants: 30_000,
            duration: Duration::from_secs(240),
            kinds: kinds.collect(),
            mutant: None,
        }
    }
}

impl Plan {
    pub(crate) fn has_released_clients(&self) -> bool {
        self.drivers.iter().any(|driver| driver == RELEASED_DRIVER)
    }

    /// Returns this plan with only the drivers and faults that apply to `setup`.
    fn restrict_to_setup(&self, setup: &Setup) -> io::Result<Self> {
        let mut plan = self.clone();
        plan.drivers.retain(|driver| driver != RELEASED_DRIVER || setup.store != Store::Postgres);
        if plan.drivers.is_empty() {
            return Err(io::Error::other(format!(
                "the driver `{RELEASED_DRIVER}` has no PostgreSQL store; add another driver, or omit the setup `{setup}`"
            )));
        }
        let has_released_clients = plan.has_released_clients();
        plan.kinds.retain(|fault| {
            fault.applies_to(setup) && (fault.allows_released_clients() || !has_released_clients)
        });
        Ok(plan)
    }
}

pub struct Outcome {
    pub setup: String,
    pub history: History,
    pub check_result: CheckResult,
    /// True if the setup reached its quota of faults and grants within `Plan::duration`.
    pub is_complete: bool,
    /// The error that ended the run early, such as a server that failed to restart.
    pub abort_error: Option<io::Error>,
}

/// Runs the setups of `plan` concurrently.
pub fn run(plan: &Plan) -> io::Result<Vec<Outcome>> {
    let setups = plan.setups.iter().map(|name| name.parse()).collect::<io::Result<Vec<Setup>>>()?;
    let plans = setups.iter().map(|setup| plan.restrict_to_setup(setup));
    let plans = plans.collect::<io::Result<Vec<_>>>()?;
    let total: f64 = setups.iter().map(get_grant_weight).sum();
    let next_index = AtomicUsize::new(0);
    let run_next_setup = || {
        let index = next_index.fetch_add(1, SeqCst);
        let setup = setups.get(index)?;
        let faults =
            plan.faults.div_ceil(setups.iter().filter(|it| it.store == setup.store).count());
        let grants = (plan.grants as f64 * get_grant_weight(setup) / total).ceil() as u64;
        Some((index, run_setup(&plans[index], setup.clone(), Quota { faults, grants })))
    };
    // One setup's clients and servers need about a core. With less, leases expire without a fault.
    let core_count = thread::available_parallelism()?.get();
    let outcomes: BTreeMap<_, _> = thread::scope(|scope| {
        let spawn_runner = |_| scope.spawn(|| iter::from_fn(run_next_setup).collect::<Vec<_>>());
        let runners: Vec<_> = (0..core_count).map(spawn_runner).collect();
        runners.into_iter().flat_map(|it| it.join().expect("the runner does not panic")).collect()
    });
    outcomes.into_values().collect()
}

/// Returns the relative share of grants for `setup`, which is larger for a faster store.
fn get_grant_weight(setup: &Setup) -> f64 {
    match (setup.store, setup.topology) {
        (Store::Local, _) => 60.0,
        (Store::Redis, Topology::Single) => 22.0,
        (Store::Redis, _) => 5.0,
        _ => 4.0,
    }
}

/// One setup's share of a plan.
#[derive(Clone, Copy)]
struct Quota {
    faults: usize,
    grants: u64,
}

/// The faults after which a Redis cluster may have to promote a replica by itself.
const PRIMARY_FAULTS: [Fault; 5] =
    [Fault::Failover, Fault::KillServer, Fault::StopServer, Fault::StopLeader, Fault::RestartEmpty];

fn run_setup(plan: &Plan, setup: Setup, quota: Quota) -> io::Result<Outcome> {
    let name = setup.to_string();
    let kinds = &plan.kinds;
    let mut setup = configure_for_faults(setup);
    if kinds.contains(&Fault::Minority) {
        setup = setup.partitionable();
    }
    // A starved primary is replaced too, which a plan without such faults does not expect.
    let can_stop_primary = PRIMARY_FAULTS.iter().any(|fault| kinds.contains(fault));
    if (setup.store, setup.topology) == (Store::Redis, Topology::Cluster) && !can_stop_primary {
        setup = setup.config("cluster-replica-no-failover yes");
    }
    let server = setup.start()?;
    let has_disk = kinds.contains(&Fault::FullDisk);
    let disk = has_disk.then(|| SmallDisk::mount(server.directory())).transpose()?;
    // Derive the seed from the setup's name, so that the setup can be rerun alone.
    let seed = name.bytes().fold(plan.seed, |seed, byte| seed.wrapping_mul(31) ^ u64::from(byte));
    let rate = quota.grants as f64 / (0.9 * plan.duration.as_secs_f64());
    let environment = TestEnvironment::new(plan.clone(), seed, server, rate)?;
    let observer = Worker::start(&environment, SLOT_COUNT, "rust");
    (0..SLOT_COUNT).for_each(|slot| Worker::start_in_slot(&environment, slot));
    let watcher = observer.clone();
    environment.spawn(move |environment| observer::observe_queues(environment, &watcher));

    let create_shuffler = |clients| {
        FaultShuffler::new(kinds.iter().copied().filter(|it| it.targets_client() == clients))
    };
    let mut rounds = RoundRunner {
        environment: &environment,
        observer: &observer,
        disk: disk.as_ref(),
        client_faults: create_shuffler(true),
        store_faults: create_shuffler(false),
        random: Rng::with_seed(seed),
    };
    let abort_error = rounds.run_and_check_cleanup(quota).err();
    drop(disk);
    let end = now();
    environment.workers().iter().chain([&observer]).for_each(|worker| worker.kill(&environment));
    environment.join();
    let history = History { end, ..std::mem::take(&mut *environment.history.lock()) };
    let is_complete =
        history.injections.len() >= quota.faults && environment.grants.load(SeqCst) >= quota.grants;
    Ok(Outcome {
        setup: name,
        is_complete,
        check_result: check::check_history(&history),
        history,
        abort_error,
    })
}

struct RoundRunner<'a> {
    environment: &'a Arc<TestEnvironment>,
    observer: &'a Arc<Worker>,
    disk: Option<&'a SmallDisk>,
    client_faults: FaultShuffler,
    store_faults: FaultShuffler,
    random: Rng,
}

impl RoundRunner<'_> {
    fn run_and_check_cleanup(&mut self, quota: Quota) -> io::Result<()> {
        let environment = self.environment;
        let has_recovered = self.run_rounds(quota);
        environment.is_stopping.store(true, SeqCst);
        if *has_recovered.as_ref().unwrap_or(&false) && self.wait_for_actors(Time::MAX) {
            let leaked_entries = observer::find_leaked_entries(environment, self.observer);
            environment.history.lock().leaked_entries = leaked_entries;
        }
        has_recovered.map(drop)
    }

    /// Returns true if the clients recovered after every round.
    fn run_rounds(&mut self, quota: Quota) -> io::Result<bool> {
        let TestEnvironment { plan, history, started_at, .. } = &**self.environment;
        for number in 0.. {
            let healed = now();
            if !self.recover() {
                return Ok(false);
            }
            let (faults, grant_count) =
                (history.lock().injections.len(), self.environment.grants.load(SeqCst));
            let (at, took, setup) =
                (now().as_secs(), now() - healed, self.environment.server.setup());
            eprintln!(
                "{at:4} s {setup:18} {faults:4} faults {grant_count:7} grants, recovered in {took:.1?}"
            );
            if faults >= quota.faults && grant_count >= quota.grants
                || now() > *started_at + plan.duration
            {
                break;
            }
            // Faults reduce the grant rate, so inject no more while a setup with its quota of
            // faults lags.
            if faults >= quota.faults
                && self.environment.get_grant_deficit() > quota.grants as f64 / 50.0
            {
                thread::sleep(ROUND_DURATION);
                continue;
            }
            // A store fault masks client faults, so every third round has none.
            self.run_round(number % 3 != 2 || !plan.kinds.iter().any(|it| it.targets_client()))?;
        }
        Ok(true)
    }

    fn run_round(&mut self, has_store_fault: bool) -> io::Result<()> {
        let (environment, until) = (self.environment, now() + ROUND_DURATION);
        let store_fault =
            has_store_fault.then(|| self.store_faults.next_fault(&mut self.random)).flatten();
        let mut slots = self.list_slots_holders_first();
        // These faults require a holder that no client fault targets.
        let needs_holder = |fault: Fault| {
            matches!(fault, Fault::Minority | Fault::ProxyFailover | Fault::RestartBehindProxy)
                || fault.must_keep_locks()
        };
        if store_fault.is_some_and(|(fault, _)| needs_holder(fault)) {
            slots.swap(0, TARGET_COUNT);
        }
        slots[TARGET_COUNT + 1..]
            .iter()
            .for_each(|slot| environment.slots[*slot].is_hold_extended.store(false, SeqCst));
        let schedules: Vec<_> =
            slots[..TARGET_COUNT].iter().map(|slot| (*slot, self.plan_client_faults())).collect();
        let delay = ms(self.random.u64(..600));
        let outcome = thread::scope(|scope| {
            for (slot, schedule) in schedules {
                scope.spawn(move || {
                    for (pause, fault, duration) in schedule {
                        thread::sleep(pause);
                        inject_client_fault(environment, slot, fault, duration);
                    }
                });
            }
            let Some((fault, duration)) = store_fault else { return Ok(()) };
            thread::sleep(delay);
            let (observer, disk, random) = (&**self.observer, self.disk, self.random.fork());
            StoreFault {
                environment,
                observer,
                disk,
                unaffected_slot: slots[TARGET_COUNT],
                fault,
                duration,
                random,
            }
            .inject()
        });
        thread::sleep(until.saturating_sub(now()));
        environment.slots.iter().for_each(|slot| slot.is_hold_extended.store(false, SeqCst));
        outcome
    }

    /// Extends the long holds, and returns the slots, those with a long hold first.
    fn list_slots_holders_first(&mut self) -> Vec<usize> {
        self.environment.slots.iter().for_each(|slot| slot.is_hold_extended.store(true, SeqCst));
        thread::sleep(ms(100));
        let mut slots: Vec<_> = (0..SLOT_COUNT).collect();
        self.random.shuffle(&mut slots);
        slots.sort_by_cached_key(|slot| !self.environment.worker(*slot).has_long_hold.load(SeqCst));
        slots
    }

    /// Returns one client's faults for a round, as (preceding pause, fault, duration).
    fn plan_client_faults(&mut self) -> Vec<(Duration, Fault, Duration)> {
        let (mut schedule, mut used) = (Vec::new(), Duration::ZERO);
        while used < ROUND_DURATION / 2
            && let Some((fault, duration)) = self.client_faults.next_fault(&mut self.random)
        {
            let pause = ms(self.random.u64(100..700));
            // A replacement process needs about 1 s to acquire a lock.
            used += pause + if fault == Fault::Kill { ms(1000) } else { duration };
            schedule.push((pause, fault, duration));
        }
        schedule
    }

    fn recover(&self) -> bool {
        let orphan_probe = Actor::new(self.environment, self.observer.clone(), Role::OrphanProbe);
        self.environment.spawn(move |environment| orphan_probe.run_workload(environment));
        self.wait_for_actors(now())
    }

    /// Waits until the `OrphanProbe` has finished, and every other actor has exited or made
    /// progress after `since`. Returns false on timeout.
    fn wait_for_actors(&self, since: Time) -> bool {
        let from = now();
        loop {
            let span = Span::new(from, now());
            let mut blocked_actors = Vec::new();
            for worker in self.environment.workers().iter().chain([self.observer]) {
                let actors = worker.actors.lock();
                let waiting = actors.iter().filter(|it| it.1 < since || worker.slot == SLOT_COUNT);
                blocked_actors.extend(waiting.map(|(name, _)| format!("{name} of p{}", worker.id)));
            }
            let mut history = self.environment.history.lock();
            let recovered = blocked_actors.is_empty();
            if recovered
                || history.get_common_running_time(span) > RECOVERY_LIMIT
                || span.duration() > MAX_RECOVERY_WAIT
            {
                history.recoveries.push(Recovery { span, blocked_actors });
                return recovered;
            }
            drop(history);
            thread::sleep(ms(50));
        }
    }
}

#[test]
fn released_clients_are_omitted_on_postgres() {
    let restrict_plan = |drivers: &[&str], setup: &str| {
        let drivers = drivers.iter().map(|&driver| driver.to_owned()).collect();
        Plan { drivers, ..Plan::default() }.restrict_to_setup(&setup.parse().unwrap())
    };
    let postgres_plan = restrict_plan(&["rust", RELEASED_DRIVER], "postgres").unwrap();
    assert_eq!(postgres_plan.drivers, ["rust"]);
    assert!(postgres_plan.kinds.contains(&Fault::Overload));
    let redis_plan = restrict_plan(&["rust", RELEASED_DRIVER], "redis").unwrap();
    assert!(redis_plan.has_released_clients() && !redis_plan.kinds.contains(&Fault::Overload));
    assert!(restrict_plan(&[RELEASED_DRIVER], "postgres").is_err());
}
