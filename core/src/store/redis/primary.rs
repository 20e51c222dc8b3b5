//! One primary's request queues and current connection. A failed primary does not delay other
//! primaries.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, SetOnce};

use super::primary_connection::PrimaryConnection;
use super::request::Request;
use super::shard::PrimaryDescriptor;
use crate::os::clock::BootInstant;
use crate::os::sync::Mutex;

/// A script call with this many operations blocks the server for about a millisecond.
pub(super) const MAX_REQUESTS_PER_CALL: usize = 128;
/// The maximum renewal count of a batch once the queue delay exceeds the renewal slack. With
/// `MAX_REQUESTS_PER_CALL`, latency would cap the number of held locks.
const MAX_LATE_RENEWALS_PER_BATCH: usize = 8 * MAX_REQUESTS_PER_CALL;
/// A burst of fewer requests gains less from overlapping than a second script call costs.
const MIN_SPLIT_REQUESTS: usize = 32;
/// Low enough that the last batch meets the request timeout if every batch has a `WAIT`.
pub(super) const MAX_BATCHES_IN_FLIGHT: usize = 3;

#[derive(Default)]
pub(super) struct Primary {
    pub descriptor: Arc<PrimaryDescriptor>,
    pub request_added: Notify,
    /// Held while dialling, so that concurrent callers share one connection.
    pub dial_lock: tokio::sync::Mutex<()>,
    /// Set once the server is no longer a primary, or the session is closed.
    pub worker_stopped: SetOnce<()>,
    queues: Mutex<RequestQueues>,
    connection: Mutex<Option<Arc<PrimaryConnection>>>,
}

/// Separate queues, so that a large renewal round and callers' requests do not delay each other.
#[derive(Default)]
struct RequestQueues {
    foreground: VecDeque<Request>,
    renewals: VecDeque<Request>,
    /// When `renewals` was last empty.
    renewals_queued_at: BootInstant,
}

impl Primary {
    pub fn new(address: String) -> Self {
        Self { descriptor: Arc::new(PrimaryDescriptor::new(address)), ..Self::default() }
    }

    /// Stops the worker, which then reroutes its unsent requests.
    pub fn stop_worker(&self) {
        let _ = self.worker_stopped.set(());
        self.close_connection();
    }

    pub fn get_open_connection(&self) -> Option<Arc<PrimaryConnection>> {
        self.connection.lock().clone().filter(|connection| !connection.is_closed())
    }

    /// Returns true if there was an earlier connection.
    pub fn replace_connection(&self, connection: Arc<PrimaryConnection>) -> bool {
        self.connection.lock().replace(connection).is_some()
    }

    pub fn close_connection(&self) {
        self.get_open_connection().inspect(|connection| connection.close());
    }

    pub fn push_request(&self, request: Request) {
        let RequestQueues { foreground, renewals, renewals_queued_at } = &mut *self.queues.lock();
        if request.is_renewal() && renewals.is_empty() {
            *renewals_queued_at = BootInstant::now();
        }
        if request.is_renewal() { renewals } else { foreground }.push_back(request);
        self.request_added.notify_one();
    }

    /// Moves `requests` to the front of the queue, in their order.
    pub fn requeue_requests(&self, requests: &mut Vec<Request>) {
        requests.drain(..).rev().for_each(|it| self.queues.lock().foreground.push_front(it));
    }

    pub fn is_idle(&self) -> bool {
        let queues = self.queues.lock();
        queues.foreground.is_empty() && queues.renewals.is_empty()
    }

    pub fn take_all_requests(&self) -> Vec<Request> {
        self.take_requests(usize::MAX, usize::MAX)
    }

    /// Dequeues up to `MAX_REQUESTS_PER_CALL` requests from each queue, and more from `renewals` if
    /// its delay exceeds `renewal_slack`. If `can_split`, leaves half of a large burst queued.
    pub fn take_batch(
        &self,
        renewal_slack: Duration,
        can_split: impl Fn() -> bool,
    ) -> Vec<Request> {
        let (foreground_count, is_late) = {
            let RequestQueues { foreground, renewals, renewals_queued_at } = &*self.queues.lock();
            (foreground.len(), !renewals.is_empty() && renewals_queued_at.elapsed() > renewal_slack)
        };
        let max_foreground = match foreground_count >= MIN_SPLIT_REQUESTS && can_split() {
            true => MAX_REQUESTS_PER_CALL.min(foreground_count / 2),
            false => MAX_REQUESTS_PER_CALL,
        };
        let max_renewals =
            if is_late { MAX_LATE_RENEWALS_PER_BATCH } else { MAX_REQUESTS_PER_CALL };
        self.take_requests(max_foreground, max_renewals)
    }

    fn take_requests(&self, max_foreground: usize, max_renewals: usize) -> Vec<Request> {
        let RequestQueues { foreground, renewals, .. } = &mut *self.queues.lock();
        let mut requests = Vec::new();
        for (queue, max_count) in [(foreground, max_foreground), (renewals, max_renewals)] {
            requests.extend(queue.drain(..max_count.min(queue.len())));
            if queue.is_empty() {
                queue.shrink_to(MAX_REQUESTS_PER_CALL);
            }
        }
        requests
    }
}
