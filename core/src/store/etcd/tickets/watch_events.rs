//! The methods that the watcher calls: the events, reads and failures of watches.

use std::mem;

use etcd_client::{Event, EventType, KeyValue};

use super::{
    Tickets, WatchRequest, WatchSignal, WatchTarget, WatchedQueue, parse_own_key_number,
    report_decision,
};
use crate::model::error::Error;
use crate::store::etcd::layout;
use crate::store::etcd::queue_cache::QueueCache;

impl Tickets {
    /// Returns `None` if the watch has been cancelled.
    pub fn get_watch_target(&self, watch_id: u64) -> Option<WatchTarget> {
        if let Some(queue_id) = self.queues_by_watch.get(&watch_id) {
            return Some(WatchTarget::Queue(queue_id.clone()));
        }
        if let Some(subscriber) = self.subscribers.get(&watch_id) {
            return Some(WatchTarget::Subscriber(subscriber.range.clone()));
        }
        if let Some(group) = self.holder_groups.get(&watch_id) {
            return Some(WatchTarget::HolderGroup(group.range.clone()));
        }
        let entry = self.entries.get(self.key_numbers_by_watch.get(&watch_id)?)?;
        Some(WatchTarget::HolderKey(entry.key.clone()))
    }

    /// Fills a queue's cache with its `keys` at `revision`, which must not precede the watch's start.
    pub fn load_queue(&mut self, watch_id: u64, keys: &[KeyValue], revision: i64) {
        let Some(queue_id) = self.queues_by_watch.get(&watch_id) else { return };
        let queue = self.build_queue(queue_id, keys);
        let Some(watched) = self.watched_queues.get_mut(queue_id) else { return };
        watched.cache = Some(QueueCache::new(queue, revision));
        let events = mem::take(&mut watched.buffered_events);
        self.apply_events(watch_id, &events);
    }

    /// Applies all `events` before any grant, because one lease revocation may delete both a waiter
    /// and its blocker.
    pub fn apply_events(&mut self, watch_id: u64, events: &[Event]) {
        if self.signal_subscriber(watch_id, || WatchSignal::Events(events.to_vec())) {
            return;
        }
        let Some(queue_id) = self.queues_by_watch.get(&watch_id).cloned() else {
            return self.apply_holder_events(watch_id, events);
        };
        let Some(watched) = self.watched_queues.get_mut(&queue_id) else { return };
        let Some(mut cache) = watched.cache.take() else {
            return watched.buffered_events.extend_from_slice(events);
        };
        let start_revision = cache.revision;
        for event in events {
            let Some(stored) = event.kv().filter(|it| it.mod_revision() > start_revision) else {
                continue;
            };
            let key = stored.key();
            cache.revision = stored.mod_revision();
            // The watch's prefix also covers nested names.
            if !layout::is_in_queue(key, &queue_id) {
                continue;
            }
            if event.event_type() == EventType::Delete {
                cache.remove_key(key);
                if let Some(key_number) = parse_own_key_number(self.lease_id, key)
                    && let Some(entry) = self.entries.get_mut(&key_number)
                {
                    report_decision(entry, None);
                }
            } else if !self.is_obsolete(key) {
                let mode = layout::parse_mode(key, stored.value());
                cache.put_key(key, stored.create_revision(), mode);
            }
        }
        if let Some(watched) = self.watched_queues.get_mut(&queue_id) {
            watched.cache = Some(cache);
        }
        self.grant_waiters(&queue_id);
        self.unwatch_long_queue(&queue_id);
    }

    /// Reports a holder as deleted unless `stored`, read after the watch `watch_id` started, has
    /// the holder's create revision.
    pub fn verify_holder(&mut self, watch_id: u64, stored: Option<&KeyValue>) {
        if let Some(entry) = self.get_watched_holder(watch_id)
            && stored.map(KeyValue::create_revision) != Some(entry.create_revision)
        {
            report_decision(entry, None);
        }
    }

    /// Cancels a watch that the user has no permission for, and rejects its waiters with `error`.
    pub fn reject_watch(&mut self, watch_id: u64, error: &Error) {
        // The range of a group can include keys that the user may not read.
        self.are_range_watches_denied |= self.split_holder_group(watch_id);
        self.signal_subscriber(watch_id, || WatchSignal::Failed(error.clone()));
        self.remove_subscriber(watch_id);
        if let Some(&key_number) = self.key_numbers_by_watch.get(&watch_id) {
            self.unwatch_holder(key_number);
        }
        for key_number in self.unwatch_queue(watch_id).into_iter().flat_map(|it| it.waiters) {
            self.entries.get(&key_number).inspect(|entry| entry.ticket.reject(error.clone()));
        }
    }

    /// Cancels the watch of each queue that has had no waiter since the previous call. The delay
    /// lets a client reacquire a contended lock without reading its queue again.
    pub fn unwatch_idle_queues(&mut self) {
        let get_idle_watch = |it: &mut WatchedQueue| {
            it.peak_waiter_counts = [it.waiters.len(), it.peak_waiter_counts[0]];
            (!mem::take(&mut it.was_contended) && it.waiters.is_empty()).then_some(it.watch_id)
        };
        let watch_ids: Vec<_> =
            self.watched_queues.values_mut().filter_map(get_idle_watch).collect();
        for watch_id in watch_ids {
            self.unwatch_queue(watch_id);
        }
        if self.watch_requests.is_empty() {
            self.watch_requests.shrink_to_fit();
        }
    }

    /// Recreates every watch, so that its target is read again. A watch is never resumed from a
    /// revision, because a compaction can drop a delete event without an error. A subscriber gets
    /// `error`, and subscribes again itself.
    pub fn restart_watches(&mut self, error: &Error) {
        for (_, subscriber) in self.subscribers.drain() {
            let _ = subscriber.signals.send(WatchSignal::Failed(error.clone()));
        }
        for watched in self.watched_queues.values_mut() {
            // Revision 0: the next read follows these creations, even if a restore lowered revisions.
            watched.pending_creations = watched.waiters.iter().map(|&it| (0, it)).collect();
            (watched.cache, watched.buffered_events) = (None, Vec::new());
        }
        self.interrupted_watch_ids = self.key_numbers_by_watch.keys().copied().collect();
        let watch_ids = self.queues_by_watch.keys().chain(self.key_numbers_by_watch.keys());
        let watch_ids = watch_ids.chain(self.holder_groups.keys());
        self.watch_requests = watch_ids.copied().map(WatchRequest::Create).collect();
    }
}
