//! After an election, a client's keys are on a lease that the former leader does not know.

use std::collections::BTreeSet;

use crate::*;

const LEASE: Duration = Duration::from_secs(12);
const LEASE_OPTION: &str = "lease=12s";

fn list_lease_ids(server: &Server) -> BTreeSet<i64> {
    let response = etcdctl_json(server, "get --prefix job");
    response["kvs"].as_array().unwrap().iter().map(|it| it["lease"].as_i64().unwrap()).collect()
}

fn start_next_term(server: &Server) {
    server.kill(0).unwrap();
    server.restart(0).unwrap();
    server.wait_ready().unwrap();
}

/// Returns once no key is on one of `old_ids`, having revoked them as a former leader can.
fn revoke_replaced_leases(server: &Server, old_ids: &BTreeSet<i64>) {
    wait_for_value(|| list_lease_ids(server), |ids| ids.is_disjoint(old_ids));
    old_ids.iter().for_each(|id| drop(etcdctl(server, &format!("lease revoke {id:x}"))));
}

#[test]
fn revoking_the_leases_of_an_earlier_term_costs_no_lock_and_no_queue_position() {
    let server = start("etcd", &[]);
    let [holder, waiter] = [(); 2].map(|()| connect(&server.url(), LEASE_OPTION));
    let guards = Vec::from_iter((0..300).map(|index| acquire(holder.mutex(format!("job{index}")))));
    let first_waiter = queue(&waiter, "job0", 1);
    let second_waiter = queue(&holder, "job0", 2);
    let describe_queue = || format!("{:?}", holder.inspect("job0").wait().unwrap());
    let initial_queue = describe_queue();
    for _ in 0..2 {
        let old_ids = list_lease_ids(&server);
        start_next_term(&server);
        revoke_replaced_leases(&server, &old_ids);
    }

    assert_eq!(keys(&server).len(), guards.len() + 2);
    assert_eq!(describe_queue(), initial_queue);
    assert!(is_busy(waiter.mutex("job1")));
    guards.iter().for_each(|guard| guard.release().wait().unwrap());
    first_waiter.wait().unwrap().release().wait().unwrap();
    let _guard = second_waiter.wait().unwrap();
    for client in [holder, waiter] {
        client.close().wait().unwrap();
    }
    assert_eq!(server.list_keys().unwrap(), [""; 0]);
}

#[test]
fn a_lock_that_cannot_be_transferred_is_lost_before_the_former_leader_could_revoke_it() {
    let server = start("etcd", &["--quota-backend-bytes=1048576"]);
    let client = connect(&server.url(), "lease=6s");
    let guard = acquire(client.mutex("job"));
    fill(&server);
    server.kill(0).unwrap();
    let killed_at = Instant::now();
    server.restart(0).unwrap();
    // The time is read first, so a stall of this thread cannot fail the test.
    wait_for_value(
        || (killed_at.elapsed(), guard.is_held()),
        |&(elapsed, is_held)| {
            assert!(!is_held || elapsed < Duration::from_secs(6), "held after {elapsed:?}");
            !is_held
        },
    );
    assert!(guard.loss_error().is_some());
}

#[test]
fn a_lock_is_lost_instead_of_being_hidden_from_a_waiter_of_the_rwmutex_recipe() {
    let server = start("etcd", &[]);
    let client = connect(&server.url(), LEASE_OPTION);
    let [shared, unshared] = ["shared", "job"].map(|name| acquire(client.rwlock(name).read()));
    etcdctl(&server, "put shared/write/1767225600 waiter");
    let _nested = ["job/write", "job/read/42"].map(|name| acquire(client.mutex(name)));
    let old_ids = list_lease_ids(&server);
    start_next_term(&server);
    wait_for_value(|| shared.is_held(), |is_held| !is_held);
    assert!(shared.loss_error().unwrap().message().contains("could not be transferred"));
    revoke_replaced_leases(&server, &old_ids);
    unshared.release().wait().unwrap();
}

#[test]
#[ignore = "slow"]
fn locks_outlast_leaders_that_resume_after_a_lease() {
    let server = start("etcd-cluster", &[]);
    let clients =
        [(); 8].map(|()| try_connect(&with_options(&server.url(), LEASE_OPTION)).unwrap());
    let guards = clients.each_ref().map(|client| acquire(client.rwlock("job").read()));
    for _ in 0..3 {
        let leader = server.find_leader().unwrap();
        server.pause(leader).unwrap();
        sleep(LEASE + Duration::from_secs(2));
        server.resume(leader).unwrap();
        server.wait_ready().unwrap();
    }
    assert_eq!(keys(&server).len(), guards.len());
    guards.iter().for_each(|guard| guard.release().wait().unwrap());
}

#[test]
#[ignore = "slow"]
fn a_large_number_of_locks_is_transferred_within_the_default_lease() {
    const LOCK_COUNT: usize = 20_000;
    let server = start("etcd", &[]);
    let client = try_connect(&server.url()).unwrap();
    let mut guards = Vec::new();
    for first_index in (0..LOCK_COUNT).step_by(1000) {
        let start_acquire = |index| client.mutex(format!("job{index}")).acquire();
        let acquires = Vec::from_iter((first_index..first_index + 1000).map(start_acquire));
        guards.extend(acquires.into_iter().map(|acquire| acquire.wait().unwrap()));
    }
    start_next_term(&server);
    let (started_at, renewal_count) = (Instant::now(), client.stats().renewals);
    wait_for_value(|| client.stats().renewals, |&count| count > renewal_count);
    println!("transferred {LOCK_COUNT} locks {:.1?} after the election", started_at.elapsed());
    wait_for_value(|| client.stats().renewals, |&count| count > renewal_count + 3);
    assert!(guards.iter().all(Guard::is_held));
}
