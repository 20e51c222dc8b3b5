//! Possible deadlocks, and the causes that timeouts and losses report.

use lockspan_behaviour::{Lock, Owner};
use lockspan_test_support::ms;

use crate::case::{Case, Spec, cases};

pub const CASES: &[Spec] = cases![
    a_timeout_shows_opposite_lock_orders_as_a_deadlock,
    a_timeout_shows_a_cycle_of_three_through_a_read_lock,
    owners_of_one_client_that_only_wait_are_no_deadlock,
    a_lock_released_after_the_enqueue_is_no_deadlock,
    a_loss_by_force_release_reports_its_cause,
    a_loss_by_a_pause_reports_its_cause: Server,
];

/// The search for a cycle stops after a fraction of `attempt_timeout`.
const LONG_ATTEMPT: &str = "attempt_timeout=40s";

#[track_caller]
fn get_timeout_message(lock: &Lock) -> String {
    lock.start_with_timeout(ms(50)).expect_error("Timeout")
}

fn create_owners<const N: usize>(case: &Case) -> [Owner; N] {
    std::array::from_fn(|index| case.owner_with(&format!("{LONG_ATTEMPT}&label=owner{index}")))
}

fn a_timeout_shows_opposite_lock_orders_as_a_deadlock(case: &Case) {
    let options = format!("{LONG_ATTEMPT}&prefix={}/", case.name);
    let [first, second] = [(); 2].map(|()| case.owner_with(&options));
    let guards = [first.mutex("a \"1\"\n").acquire(), second.mutex("b").acquire()];
    let waiter = first.mutex("b").enqueue(1);

    let message = get_timeout_message(&second.mutex("a \"1\"\n"));
    let (_, cycle) = message.split_once("possible deadlock: ").expect(&message);
    let steps: Vec<_> = cycle.split("; ").collect();
    assert_eq!(steps.len(), 2, "{message}");
    assert!(steps[0].ends_with(r#"holds "b" and waits for "a \"1\"\n""#), "{message}");
    assert!(steps[1].ends_with(r#"holds "a \"1\"\n" and waits for "b""#), "{message}");
    assert!(steps[1].starts_with(&format!("pid {} on ", case.driver.pid())), "{message}");

    waiter.assert_waiting();
    guards.iter().for_each(|guard| guard.assert_no_loss());
    guards[1].release();
    waiter.expect_granted();
}

fn a_timeout_shows_a_cycle_of_three_through_a_read_lock(case: &Case) {
    let [reader, writer, late_reader] = create_owners(case);
    let [a, b, c] = ["a", "b", "c"].map(|suffix| case.build_name(suffix));
    let _guards =
        [reader.read(&a).acquire(), writer.mutex(&b).acquire(), late_reader.mutex(&c).acquire()];
    let _waiters = [writer.write(&a).enqueue(1), reader.mutex(&c).enqueue(1)];

    let message = get_timeout_message(&late_reader.mutex(&b));
    let positions = ["possible deadlock", "(\"owner1\") holds", "(\"owner0\") holds"]
        .map(|text| message.find(text).expect(&message));
    assert!(positions.is_sorted(), "{message}");
    // This reader is compatible with the holder, but is queued behind the writer.
    let message = get_timeout_message(&late_reader.read(&a));
    assert!(message.contains("possible deadlock"), "{message}");
}

fn owners_of_one_client_that_only_wait_are_no_deadlock(case: &Case) {
    let [client] = create_owners(case);
    let [a, b] = ["a", "b"].map(|suffix| case.build_name(suffix));
    let [holder_of_a, holder_of_b, waiter] = [(); 3].map(|()| client.owner());
    let _guards = [holder_of_a.mutex(&a).acquire(), holder_of_b.mutex(&b).acquire()];
    let _waiter = waiter.mutex(&b).enqueue(1);

    let message = get_timeout_message(&holder_of_b.mutex(&a));
    assert!(message.contains("held by this process") && !message.contains("deadlock"), "{message}");
}

fn a_lock_released_after_the_enqueue_is_no_deadlock(case: &Case) {
    let [first, second] = create_owners(case);
    let [a, b] = ["a", "b"].map(|suffix| case.build_name(suffix));
    let (stale_guard, _guard) = (first.mutex(&a).acquire(), second.mutex(&b).acquire());
    let _waiter = first.mutex(&b).enqueue(1);
    second.force_release(&a);
    stale_guard.wait_for_loss();
    let _next_guard = first.owner().mutex(&a).acquire();

    let message = get_timeout_message(&second.mutex(&a));
    assert!(!message.contains("deadlock"), "{message}");
}

fn a_loss_by_force_release_reports_its_cause(case: &Case) {
    let guard = case.owner().mutex(&case.name).acquire();
    case.owner().force_release(&case.name);
    guard.wait_for_loss();
    let message = guard.start_release().reply().expect_error("Lost");
    assert!(message.contains("`lockspan break`"), "{message}");
}

fn a_loss_by_a_pause_reports_its_cause(case: &Case) {
    let holder = case.spawn_killable_owner();
    let guard = holder.mutex(&case.name).acquire();
    holder.driver().pause();
    let _next_guard = case.owner().mutex(&case.name).acquire();
    // A pause is reported only if it outlasts the holder's validity by 200 ms.
    std::thread::sleep(std::time::Duration::from_millis(200));
    holder.driver().resume();
    guard.wait_for_loss();
    let message = guard.start_release().reply().expect_error("Lost");
    assert!(message.contains("this process was paused"), "{message}");
}
