//! Orders and bounds all of a session's requests, so that no burst costs a held lock or delays a
//! release.
//!
//! Work waits here, where it can be prioritised, cancelled or rejected. Only a window of it reaches
//! the store, whose own queues therefore stay short. Each partition has its own window, so a failed
//! server does not delay the keys of other servers.

mod calls;
mod class;
mod fair_queue;
mod partition;
mod send_queue;
mod shedding;
mod window;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::sync::Notify;

pub(crate) use self::class::WorkClass;
pub(super) use self::fair_queue::FlowId;
use self::partition::Partition;
pub(super) use self::partition::{Admission, Outcome};
use self::send_queue::Inbox;
use self::shedding::create_overload_error;
pub(super) use self::shedding::{TimeBudget, check_backlog};
use crate::config::Settings;
use crate::model::error::Result;
use crate::os::sync::Mutex;

/// The maximum number of tickets whose enqueue has not been sent.
const MAX_UNSENT_TICKETS: usize = 250_000;

/// The lock order is `state`, then a ticket's state, then `inbox`.
pub(super) struct Scheduler {
    state: Mutex<State>,
    inbox: Mutex<Inbox>,
    unsent_ticket_count: AtomicUsize,
    queued_call_counts: [AtomicUsize; WorkClass::COUNT],
    /// Notified when work is added, or when queued work may have become admissible.
    work_added: Notify,
    retry_added: Notify,
}

struct State {
    settings: Arc<Settings>,
    partitions: Vec<Partition>,
    is_closed: bool,
}

impl State {
    fn get_partition(&mut self, id: u16) -> &mut Partition {
        let index = self.partitions.iter().position(|it| it.id == id).unwrap_or_else(|| {
            self.partitions.push(Partition::new(id, &self.settings));
            self.partitions.len() - 1
        });
        &mut self.partitions[index]
    }
}

impl Scheduler {
    pub fn new(settings: Arc<Settings>) -> Self {
        Self {
            state: Mutex::new(State { settings, partitions: Vec::new(), is_closed: false }),
            inbox: Mutex::default(),
            unsent_ticket_count: AtomicUsize::new(0),
            queued_call_counts: Default::default(),
            work_added: Notify::new(),
            retry_added: Notify::new(),
        }
    }

    /// Returns `Limit` if `ticket_count` more tickets would exceed `MAX_UNSENT_TICKETS`.
    pub fn check_ticket_capacity(&self, ticket_count: usize) -> Result<()> {
        let unsent_count = self.unsent_ticket_count.load(Relaxed);
        if unsent_count + ticket_count <= MAX_UNSENT_TICKETS {
            return Ok(());
        }
        let cause =
            format_args!("{unsent_count} names are queued, and the limit is {MAX_UNSENT_TICKETS}");
        Err(create_overload_error(WorkClass::Acquire, cause))
    }

    pub fn increment_unsent_count(&self) {
        self.unsent_ticket_count.fetch_add(1, Relaxed);
    }

    pub fn decrement_unsent_count(&self) {
        self.unsent_ticket_count.fetch_sub(1, Relaxed);
    }

    /// Returns an error if a request that is still queued in `partition_id` must be rejected, and
    /// otherwise the delay until its next check.
    pub fn check_queue_time(&self, partition_id: u16, budget: &TimeBudget) -> Result<Duration> {
        let queued_count = match budget.class {
            WorkClass::Acquire => self.unsent_ticket_count.load(Relaxed),
            class => self.queued_call_counts[class as usize].load(Relaxed),
        };
        let mut state = self.state.lock();
        state.get_partition(partition_id).check_queue_time(budget, queued_count)
    }

    /// Returns the number of requests that fit in the window of `partition_id`.
    pub fn get_window_requests(&self, partition_id: u16) -> usize {
        self.state.lock().get_partition(partition_id).get_window_requests()
    }

    /// The caller must not hold the lock of a ticket's state.
    pub fn finish_request(&self, admission: Admission, outcome: Outcome) {
        let mut state = self.state.lock();
        let partition = state.get_partition(admission.partition_id);
        partition.finish_request(admission, outcome);
        if partition.has_queued_work() {
            self.work_added.notify_one();
        }
    }

    /// Fails queued and later calls, and breaks the reference cycle between a lease and its tickets.
    pub fn close(&self) {
        let _dropped_outside_the_locks = {
            let mut state = self.state.lock();
            state.is_closed = true;
            let queues: Vec<_> = state.partitions.iter_mut().map(Partition::take_queues).collect();
            (queues, std::mem::take(&mut *self.inbox.lock()))
        };
    }
}
