//! The session's tickets and watched queues, and the grant decisions derived from both.
//!
//! A ticket is granted only from a snapshot that contains all of its predecessors: the preview in
//! the creating transaction, a [`QueueCache`] that has reached its create revision, or a read of its
//! [`Predecessors`]. Tickets are only appended, so a stale snapshot can delay a grant but cannot
//! cause a conflicting grant.

mod holder_watches;
mod lease_transfer;
mod long_queue;
mod subscribers;
mod watch_events;

use std::collections::{BTreeSet, VecDeque};
use std::num::NonZeroU64;
use std::sync::Arc;

use etcd_client::{Event, GetResponse, KeyValue};
use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;

use self::holder_watches::HolderGroup;
pub(super) use self::lease_transfer::StoredKey;
pub(super) use self::long_queue::{BlockerTask, MAX_BLOCKERS, WaitState, count_permit_holders};
use self::long_queue::{LongQueue, MAX_KEYS_PER_WAITER, is_long_queue};
use self::subscribers::Subscriber;
pub(super) use self::subscribers::{WatchRange, WatchSignal};
use super::batch::PreviewKind;
use super::id_pool::IdPool;
use super::layout::{self, KeyId, ParsedKey};
use super::predecessors::Predecessors;
use super::queue_cache::{KeyQueue, QueueCache};
use crate::model::mode::Mode;
use crate::model::queue_id::QueueId;
use crate::store::common::queue::GrantDecision;
use crate::store::common::ticket_table::{ShrinkingMap, TicketEntry, TicketTable};
use crate::store::{Op, Reply};

/// The state of a ticket whose creation etcd has confirmed.
struct TicketState {
    key: Arc<str>,
    create_revision: i64,
    /// The lease that the key is known to be on.
    lease_id: i64,
    /// The `Enqueue`, until the first grant decision.
    pending_op: Option<Op>,
    is_released: bool,
    /// True if the key was found deleted.
    is_deleted: bool,
    watch_id: Option<NonZeroU64>,
}

/// Reports `decision` to the engine. `None` means that the ticket's key is deleted.
fn report_decision(entry: &mut TicketEntry<TicketState>, decision: Option<GrantDecision>) {
    let TicketEntry { ticket, state } = entry;
    match decision {
        Some(GrantDecision::Granted) => ticket.grant(state.create_revision.cast_unsigned()),
        Some(GrantDecision::Blocked) => {}
        Some(GrantDecision::LimitMismatch(it)) => ticket.reject(it.into_error(&ticket.key)),
        None => {
            state.is_deleted = true;
            ticket.mark_deleted();
        }
    }
    if let Some(op) = state.pending_op.take() {
        op.reply(Reply::Done);
    }
}

/// A queue in which one of this session's tickets waits, or has recently waited.
#[derive(Default)]
struct WatchedQueue {
    watch_id: u64,
    /// `None` until the queue has been read.
    cache: Option<QueueCache>,
    /// The events that arrived while `cache` was `None`.
    buffered_events: Vec<Event>,
    /// The key numbers of this session's tickets that are not granted yet.
    waiters: HashSet<u64>,
    /// The create revision and key number of the `waiters` that `cache` has not reached, oldest first.
    pending_creations: VecDeque<(i64, u64)>,
    /// The revision and key number of this session's deletions that `cache` has not reached.
    pending_deletions: VecDeque<(i64, u64)>,
    /// True if a ticket has been blocked since the last [`Tickets::unwatch_idle_queues`].
    was_contended: bool,
    /// The highest count of `waiters` in the current and the previous idle check interval.
    peak_waiter_counts: [usize; 2],
}

/// Each variant holds a watch id.
#[derive(Clone, Copy)]
pub(super) enum WatchRequest {
    Create(u64),
    Cancel(u64),
}

pub(super) enum WatchTarget {
    Queue(QueueId),
    HolderKey(Arc<str>),
    HolderGroup(WatchRange),
    Subscriber(WatchRange),
}

#[derive(Default)]
pub(super) struct Tickets {
    /// The lease id in the names of this session's keys. Zero until the first round after its grant.
    lease_id: i64,
    /// The lease on which the writer's current round creates keys.
    pub round_lease_id: i64,
    id_pool: IdPool,
    /// Indexed by key number.
    entries: TicketTable<TicketState>,
    key_numbers_by_ticket: ShrinkingMap<u64, u64>,
    /// The keys whose creation has an unknown outcome, by ticket id. A retry uses a new key.
    orphan_keys: HashMap<u64, Vec<Arc<str>>>,
    watched_queues: ShrinkingMap<QueueId, WatchedQueue>,
    queues_by_watch: ShrinkingMap<u64, QueueId>,
    key_numbers_by_watch: ShrinkingMap<u64, u64>,
    /// The holder watches that ended with the last stream, and that the next has not verified yet.
    pub interrupted_watch_ids: BTreeSet<u64>,
    /// The ticket ids of the holders whose watch has not been requested yet.
    unwatched_holder_ids: Vec<u64>,
    /// Indexed by watch id.
    holder_groups: ShrinkingMap<u64, HolderGroup>,
    are_range_watches_denied: bool,
    subscribers: ShrinkingMap<u64, Subscriber>,
    long_queues: ShrinkingMap<QueueId, LongQueue>,
    blocker_tasks: VecDeque<BlockerTask>,
    pub blocker_task_added: Arc<Notify>,
    watch_requests: VecDeque<WatchRequest>,
    pub watch_requested: Arc<Notify>,
}

/// The methods that the writer calls.
impl Tickets {
    pub fn begin_round(&mut self, lease_ids: Option<(i64, i64)>) {
        (self.lease_id, self.round_lease_id) = lease_ids.unwrap_or_default();
    }

    pub fn allocate_key_id(&mut self, name: &str) -> KeyId {
        KeyId { lease_id: self.lease_id, key_number: self.id_pool.allocate_key_number(name) }
    }

    pub fn add_ticket(&mut self, op: Op, key_number: u64, key: Arc<str>, create_revision: i64) {
        let ticket = op.ticket.clone();
        ticket.set_location(key.clone());
        self.key_numbers_by_ticket.insert(ticket.id, key_number);
        let (pending_op, is_released) = (Some(op), ticket.is_released());
        let state = TicketState {
            key,
            create_revision,
            lease_id: self.round_lease_id,
            pending_op,
            is_released,
            is_deleted: false,
            watch_id: None,
        };
        self.entries.insert(key_number, TicketEntry { ticket, state });
    }

    pub fn end_round(&mut self) {
        self.id_pool.clear_in_flight();
    }

    /// Returns what the transaction that creates a ticket in `mode` should read of its queue.
    pub fn select_preview(
        &self,
        queue_id: &QueueId,
        mode: Mode,
        waits: bool,
    ) -> Option<PreviewKind> {
        if self.get_cached_queue(queue_id).is_some() {
            return None;
        }
        match (waits && self.is_long_for_new_waiter(queue_id, mode, None), mode.is_exclusive()) {
            (true, true) => Some(PreviewKind::NewestKey),
            (true, false) => None,
            (false, true) => Some(PreviewKind::Keys),
            (false, false) => Some(PreviewKind::Tickets),
        }
    }

    /// Decides the grant of the new ticket `key_number` from its transaction's `preview`, or else
    /// by watching its queue or its blockers.
    pub fn decide_grant(&mut self, key_number: u64, preview: Option<(PreviewKind, GetResponse)>) {
        let Some(TicketEntry { ticket, state }) = self.entries.get(&key_number) else { return };
        if state.is_released {
            return self.release_locally(ticket.id);
        }
        let (mode, waits, create_revision) = (ticket.mode, ticket.waits, state.create_revision);
        let queue_id = QueueId::new(ticket.key.clone(), mode);
        // A truncated preview can prove only that the ticket is blocked.
        let decision = preview.as_ref().and_then(|(_, preview)| {
            let decision = self.build_queue(&queue_id, preview.kvs()).decide_for_new_ticket(mode);
            (decision == GrantDecision::Blocked || !preview.more()).then_some(decision)
        });
        if let Some((decision, entry)) = decision.zip(self.entries.get_mut(&key_number)) {
            report_decision(entry, Some(decision));
            if decision != GrantDecision::Blocked || !waits {
                return;
            }
        }
        let key_count = preview.as_ref().map(|(_, range)| range.count() as usize);
        if self.is_long_for_new_waiter(&queue_id, mode, key_count)
            && let Some(waiter) = self.describe_waiter(key_number)
        {
            let predecessors =
                preview.filter(|(kind, _)| *kind == PreviewKind::NewestKey).map(|(_, range)| {
                    Predecessors::from_ranges(
                        &waiter,
                        vec![range],
                        key_count.unwrap_or(0),
                        create_revision,
                    )
                });
            return self.start_blocker_task(waiter, predecessors);
        }
        let watched = self.watch_queue(&queue_id);
        watched.waiters.insert(key_number);
        watched.peak_waiter_counts[0] = watched.peak_waiter_counts[0].max(watched.waiters.len());
        watched.pending_creations.push_back((create_revision, key_number));
        self.grant_waiters(&queue_id);
    }

    /// Builds the queue from the `keys` that belong to `queue_id` and are not obsolete.
    pub fn build_queue(&self, queue_id: &QueueId, keys: &[KeyValue]) -> KeyQueue {
        keys.iter()
            .filter(|it| layout::is_in_queue(it.key(), queue_id) && !self.is_obsolete(it.key()))
            .map(|stored| {
                let mode = layout::parse_mode(stored.key(), stored.value());
                ((stored.create_revision(), stored.key().into()), mode, ())
            })
            .collect()
    }

    pub fn get_cached_queue(&self, queue_id: &QueueId) -> Option<&KeyQueue> {
        self.watched_queues.get(queue_id)?.cache.as_ref().map(QueueCache::queue)
    }

    /// Returns the ticket's key and create revision.
    pub fn get_stored_key(&self, ticket_id: u64) -> Option<(Arc<str>, i64)> {
        let entry = self.entries.get(self.key_numbers_by_ticket.get(&ticket_id)?)?;
        Some((entry.key.clone(), entry.create_revision))
    }

    pub fn may_be_stored(&self, ticket_id: u64) -> bool {
        self.key_numbers_by_ticket.contains_key(&ticket_id)
            || self.orphan_keys.contains_key(&ticket_id)
    }

    /// Grants this session's tickets behind `ticket_id` without waiting for its deletion. Other
    /// clients still read the key of `ticket_id`, which only delays their grants.
    pub fn release_locally(&mut self, ticket_id: u64) {
        let Some(&key_number) = self.key_numbers_by_ticket.get(&ticket_id) else { return };
        let Some(entry) = self.entries.get_mut(&key_number) else { return };
        entry.is_released = true;
        report_decision(entry, Some(GrantDecision::Blocked));
        let queue_id = QueueId::new(entry.ticket.key.clone(), entry.ticket.mode);
        let key = entry.key.clone();
        self.unwatch_holder(key_number);
        if let Some(queue) = self.long_queues.get(&queue_id) {
            queue.releases.send_replace(());
        }
        let Some(watched) = self.watched_queues.get_mut(&queue_id) else { return };
        watched.waiters.remove(&key_number);
        if let Some(cache) = &mut watched.cache {
            cache.remove_key(key.as_bytes());
            self.grant_waiters(&queue_id);
        }
    }

    /// Removes the ticket of `withdrawal`, whose key is absent at `revision`.
    pub fn remove_ticket(&mut self, withdrawal: &Op, revision: i64) {
        let ticket = &withdrawal.ticket;
        let Some(key_number) = self.key_numbers_by_ticket.remove(&ticket.id) else { return };
        self.unwatch_holder(key_number);
        self.entries.remove(&key_number);
        match self.watched_queues.get_mut(&QueueId::new(ticket.key.clone(), ticket.mode)) {
            // Never reuse the key: an earlier deletion in flight would delete the next ticket with
            // that key.
            _ if withdrawal.outcome_unknown => {}
            Some(watched) => watched.pending_deletions.push_back((revision, key_number)),
            None => self.id_pool.release_key_number(&ticket.key, key_number),
        }
    }

    pub fn add_orphan_key(&mut self, ticket_id: u64, key: Arc<str>) {
        self.orphan_keys.entry(ticket_id).or_default().push(key);
    }

    pub fn list_orphan_keys(&self) -> Vec<Arc<str>> {
        self.orphan_keys.values().flatten().cloned().collect()
    }

    pub fn clear_orphan_keys(&mut self) {
        self.orphan_keys = HashMap::default();
    }
}

impl Tickets {
    /// Returns true if `key` is this session's, and is orphaned or belongs to a released ticket.
    fn is_obsolete(&self, key: &[u8]) -> bool {
        parse_own_key_number(self.lease_id, key).is_some_and(|key_number| {
            !self.id_pool.is_in_flight(key_number)
                && self.entries.get(&key_number).is_none_or(|entry| entry.is_released)
        })
    }

    fn get_watched_holder(&mut self, watch_id: u64) -> Option<&mut TicketEntry<TicketState>> {
        self.entries.get_mut(self.key_numbers_by_watch.get(&watch_id)?)
    }

    fn push_watch_request(&mut self, request: WatchRequest) {
        self.watch_requests.push_back(request);
        self.watch_requested.notify_waiters();
    }

    /// Requests a watch that a waiter depends on, ahead of the watch requests of holders.
    fn push_urgent_watch(&mut self, watch_id: u64) {
        self.watch_requests.push_front(WatchRequest::Create(watch_id));
        self.watch_requested.notify_waiters();
    }

    fn watch_queue(&mut self, queue_id: &QueueId) -> &mut WatchedQueue {
        let mut watch_id = 0;
        if !self.watched_queues.contains_key(queue_id) {
            watch_id = self.id_pool.allocate_id();
            self.queues_by_watch.insert(watch_id, queue_id.clone());
            self.push_urgent_watch(watch_id);
        }
        let create_queue = || WatchedQueue { watch_id, was_contended: true, ..Default::default() };
        self.watched_queues.entry(queue_id.clone()).or_insert_with(create_queue)
    }

    /// Replaces the watch of a queue that has become long by a task for each of its waiters.
    fn unwatch_long_queue(&mut self, queue_id: &QueueId) {
        let Some(watched) = self.watched_queues.get(queue_id) else { return };
        let Some(queue) = watched.cache.as_ref().map(QueueCache::queue) else { return };
        // Own creations in flight are in the cache before they are `waiters`. One more waiter is
        // assumed, so that a queue at the threshold does not alternate between the two methods.
        let in_flight_count = self.id_pool.count_in_flight().min(2 * MAX_KEYS_PER_WAITER);
        let key_count = queue.len().saturating_sub(in_flight_count);
        let peak_count = watched.peak_waiter_counts.into_iter().fold(1, usize::max);
        let waiter_count = 1 + peak_count + self.count_blocker_tasks(queue_id);
        if !queue
            .iter()
            .next()
            .is_some_and(|(_, it)| is_long_queue(key_count, waiter_count, it.mode))
        {
            return;
        }
        for key_number in self.unwatch_queue(watched.watch_id).into_iter().flat_map(|it| it.waiters)
        {
            if let Some(waiter) = self.describe_waiter(key_number) {
                self.start_blocker_task(waiter, None);
            }
        }
    }

    fn unwatch_queue(&mut self, watch_id: u64) -> Option<WatchedQueue> {
        let queue_id = self.queues_by_watch.remove(&watch_id)?;
        let watched = self.watched_queues.remove(&queue_id);
        for &(_, key_number) in watched.iter().flat_map(|it| &it.pending_deletions) {
            self.id_pool.release_key_number(&queue_id.key, key_number);
        }
        self.push_watch_request(WatchRequest::Cancel(watch_id));
        watched
    }

    /// Reports a decision for each waiter that the queue's cache has just granted or reached.
    fn grant_waiters(&mut self, queue_id: &QueueId) {
        let Some(watched) = self.watched_queues.get_mut(queue_id) else { return };
        let Some(cache) = &mut watched.cache else { return };
        while let Some(&(revision, key_number)) = watched.pending_deletions.front()
            && revision <= cache.revision
        {
            self.id_pool.release_key_number(&queue_id.key, key_number);
            watched.pending_deletions.pop_front();
        }
        let mut key_numbers = Vec::new();
        while let Some(key) = cache.grant_next() {
            key_numbers.extend(parse_own_key_number(self.lease_id, key));
        }
        let creations = &mut watched.pending_creations;
        let reached_count = creations.partition_point(|&(revision, _)| revision <= cache.revision);
        key_numbers.extend(creations.drain(..reached_count).map(|(_, key_number)| key_number));
        for key_number in key_numbers {
            if watched.waiters.contains(&key_number)
                && let Some(entry) = self.entries.get_mut(&key_number)
            {
                let decision = cache.get_decision(&entry.key, entry.create_revision);
                if decision == Some(GrantDecision::Blocked) {
                    watched.was_contended = true;
                } else {
                    watched.waiters.remove(&key_number);
                }
                report_decision(entry, decision);
            }
        }
    }
}

/// Returns the key number of `key`, if it is a ticket whose name has `lease_id`.
fn parse_own_key_number(lease_id: i64, key: &[u8]) -> Option<u64> {
    let key_id = ParsedKey::parse_ticket(key)?.key_id?;
    (key_id.lease_id == lease_id).then_some(key_id.key_number)
}
