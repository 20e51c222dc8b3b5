//! The queues and the window of the keys that one server serves.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::class::WorkClass;
use super::fair_queue::{FairQueue, FlowId};
use super::shedding::{LoadShedder, TimeBudget};
use super::window::{MIN_WINDOW_BYTES, REQUEST_OVERHEAD_BYTES, Sample, Window};
use crate::config::Settings;
use crate::engine::ticket::Ticket;
use crate::model::error::Result;
use crate::os::clock::BootInstant;
use crate::store::{Op, OpKind, Reply};

/// A listing reads one page at a time. While other work is queued, only one listing is started.
const MAX_LISTINGS_IN_FLIGHT: usize = 4;

/// What the scheduler knows of a request.
#[derive(Clone, Copy)]
pub(super) struct Work {
    class: WorkClass,
    flow_id: FlowId,
    cost_bytes: u32,
}

impl Work {
    pub fn new(class: WorkClass, flow_id: FlowId, key: &str) -> Self {
        let cost_bytes = (REQUEST_OVERHEAD_BYTES + key.len()).try_into().unwrap_or(u32::MAX);
        Self { class, flow_id, cost_bytes }
    }
}

/// A request's share of a window. It must be passed to `Scheduler::finish_request` exactly once.
pub(in crate::engine) struct Admission {
    pub(super) partition_id: u16,
    work: Work,
    sent_at: BootInstant,
    /// The bytes that were already in flight.
    bytes_ahead: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Outcome {
    Success,
    /// The store was unavailable, or the caller stopped waiting for the response.
    Failure,
    /// The request may have involved no round trip.
    Unmeasured,
}

impl Outcome {
    pub fn from_reply(kind: OpKind, reply: &Reply) -> Self {
        match (kind, reply) {
            (_, Reply::Retry(_)) => Self::Failure,
            (OpKind::Watch, _) | (_, Reply::Absent | Reply::Rejected(_)) => Self::Unmeasured,
            (_, Reply::Done | Reply::Busy) => Self::Success,
        }
    }
}

pub(super) enum Waiter {
    Ticket(Arc<Ticket>),
    Call(oneshot::Sender<Admission>),
}

pub(super) struct Partition {
    pub id: u16,
    shedder: LoadShedder,
    window: Window,
    queues: [FairQueue<(Work, Waiter)>; WorkClass::COUNT],
    /// The bytes in flight, without listings.
    total_bytes: usize,
    bytes_by_class: [usize; WorkClass::COUNT],
    acquire_bytes_by_flow: HashMap<FlowId, usize>,
    listing_count: usize,
}

impl Partition {
    pub fn new(id: u16, settings: &Settings) -> Self {
        Self {
            id,
            shedder: LoadShedder::default(),
            window: Window::new(settings),
            queues: Default::default(),
            total_bytes: 0,
            bytes_by_class: Default::default(),
            acquire_bytes_by_flow: HashMap::default(),
            listing_count: 0,
        }
    }

    pub fn get_window_requests(&self) -> usize {
        self.window.size_bytes() / REQUEST_OVERHEAD_BYTES
    }

    pub fn has_queued_work(&self) -> bool {
        self.queues.iter().any(|queue| !queue.is_empty())
    }

    fn has_queued(&self, classes: &[WorkClass]) -> bool {
        classes.iter().any(|&class| !self.queues[class as usize].is_empty())
    }

    pub fn queue_work(&mut self, work: Work, waiter: Waiter) {
        self.queues[work.class as usize].push_item(work.flow_id, (work, waiter));
    }

    /// Returns an error if a request that is still queued must be rejected, and otherwise the delay
    /// until its next check.
    pub fn check_queue_time(
        &mut self,
        budget: &TimeBudget,
        queued_count: usize,
    ) -> Result<Duration> {
        let now = BootInstant::now();
        // With less in flight, the cause of a delay is a slow response and not the load.
        if budget.class == WorkClass::Listing || self.total_bytes >= MIN_WINDOW_BYTES / 2 {
            self.shedder.check_queue_time(budget, queued_count, now)?;
        }
        Ok(self.shedder.compute_check_delay(budget, now))
    }

    /// Returns true if `work` may be sent without being queued.
    pub fn can_bypass_queue(&self, work: &Work) -> bool {
        !self.has_queued(&[work.class])
            && self.has_capacity(work.class)
            && (work.class != WorkClass::Acquire
                || has_flow_capacity(&self.acquire_bytes_by_flow, &self.window, work.flow_id))
    }

    fn has_capacity(&self, class: WorkClass) -> bool {
        let window_size = self.window.size_bytes();
        match class {
            WorkClass::Listing => {
                let has_backlog = self.queues[..class as usize].iter().any(|it| !it.is_empty())
                    || self.shedder.is_overloaded_above(class, BootInstant::now());
                self.listing_count < if has_backlog { 1 } else { MAX_LISTINGS_IN_FLIGHT }
            }
            // An enqueue must not be busy because of a ticket whose withdrawal preceded it.
            WorkClass::Acquire if self.has_queued(&[WorkClass::Release, WorkClass::Withdrawal]) => {
                false
            }
            _ => {
                self.total_bytes < window_size
                    || self.bytes_by_class[class as usize] < class.get_reserved_bytes(window_size)
            }
        }
    }

    /// Admits queued work in order of priority. Adds the operations of tickets to `batch`, while
    /// its length is below `get_max_size` of their class.
    pub fn admit_queued_work(
        &mut self,
        batch: &mut Vec<Op>,
        get_max_size: impl Fn(WorkClass) -> usize,
    ) {
        for class in WorkClass::ALL {
            let is_ticket_class = WorkClass::TICKET_CLASSES.contains(&class);
            while (!is_ticket_class || batch.len() < get_max_size(class))
                && let Some((work, waiter)) = self.pop_work(class)
            {
                match waiter {
                    Waiter::Ticket(ticket) => {
                        batch.extend(ticket.take_op(|| Some(self.admit_work(work))))
                    }
                    Waiter::Call(sender) if sender.is_closed() => {}
                    Waiter::Call(sender) => {
                        if let Err(admission) = sender.send(self.admit_work(work)) {
                            self.finish_request(admission, Outcome::Unmeasured);
                        }
                    }
                }
            }
        }
    }

    fn pop_work(&mut self, class: WorkClass) -> Option<(Work, Waiter)> {
        if !self.has_queued(&[class]) {
            return None;
        }
        let has_capacity = self.has_capacity(class);
        let Self { queues, acquire_bytes_by_flow, window, .. } = self;
        let is_eligible = |flow_id| {
            class != WorkClass::Acquire || has_flow_capacity(acquire_bytes_by_flow, window, flow_id)
        };
        let item = has_capacity.then(|| queues[class as usize].pop_item(is_eligible)).flatten();
        if item.is_none() && class != WorkClass::Listing {
            window.mark_full();
        }
        item
    }

    pub fn admit_work(&mut self, work: Work) -> Admission {
        let (cost_bytes, sent_at) = (work.cost_bytes as usize, BootInstant::now());
        let bytes_ahead = self.total_bytes.try_into().unwrap_or(u32::MAX);
        if work.class == WorkClass::Listing {
            self.listing_count += 1;
        } else {
            self.total_bytes += cost_bytes;
            self.bytes_by_class[work.class as usize] += cost_bytes;
        }
        if work.class == WorkClass::Acquire {
            *self.acquire_bytes_by_flow.entry(work.flow_id).or_default() += cost_bytes;
        }
        self.shedder.record_request(sent_at);
        Admission { partition_id: self.id, work, sent_at, bytes_ahead }
    }

    pub fn finish_request(&mut self, admission: Admission, outcome: Outcome) {
        let Admission { work: Work { class, flow_id, cost_bytes }, sent_at, .. } = admission;
        let (cost_bytes, now) = (cost_bytes as usize, BootInstant::now());
        if class == WorkClass::Listing {
            self.listing_count -= 1;
        } else {
            self.total_bytes -= cost_bytes;
            self.bytes_by_class[class as usize] -= cost_bytes;
            if outcome != Outcome::Unmeasured {
                let is_success = outcome == Outcome::Success;
                let bytes_ahead = admission.bytes_ahead as usize;
                let is_unloaded = bytes_ahead.max(self.total_bytes) < MIN_WINDOW_BYTES;
                let sample =
                    Sample { class, cost_bytes, bytes_ahead, sent_at, is_success, is_unloaded };
                self.window.record_sample(&sample, now);
            }
        }
        if class == WorkClass::Acquire
            && let Entry::Occupied(mut entry) = self.acquire_bytes_by_flow.entry(flow_id)
        {
            *entry.get_mut() -= cost_bytes;
            if *entry.get() == 0 {
                entry.remove();
            }
        }
        match outcome {
            Outcome::Success => self.shedder.record_success(class, sent_at, now),
            Outcome::Failure => return self.shedder.record_failure(now),
            Outcome::Unmeasured => {}
        }
        if self.total_bytes == 0 && self.listing_count == 0 {
            self.shedder.record_idle();
        }
    }

    /// Empties the queues, and returns them so that the caller can drop them outside its lock.
    pub fn take_queues(&mut self) -> impl Sized + use<> {
        std::mem::take(&mut self.queues)
    }
}

/// One flow's acquires leave an eighth of the window free, because a store may serialise them.
fn has_flow_capacity(bytes_by_flow: &HashMap<FlowId, usize>, window: &Window, id: FlowId) -> bool {
    bytes_by_flow.get(&id).is_none_or(|&bytes| bytes < window.size_bytes() / 8 * 7)
}
