//! The watches that report the deletion of a held ticket's key.
//!
//! Many keys that need a watch at the same time are sorted and share range watches. Such a watch
//! also delivers the deletions of other keys in its range. Once those have cost as much as one watch
//! for each key, the group is split into such watches.

use std::num::NonZeroU64;
use std::sync::Arc;

use etcd_client::{Compare, CompareOp, Event};

use super::{
    TicketState, Tickets, WatchRange, WatchRequest, parse_own_key_number, report_decision,
};
use crate::store::common::ticket_table::TicketEntry;
use crate::store::etcd::batch::MAX_TXN_OPERATIONS;

const MIN_GROUP_SIZE: usize = 32;
/// The number of events for each key of a group after which the group is split. One of them is the
/// key's own release.
const MAX_EVENTS_PER_KEY: usize = 3;

pub(super) struct HolderGroup {
    pub range: WatchRange,
    /// A number counts only while its ticket has this group's watch id.
    key_numbers: Vec<u64>,
    holder_count: usize,
    event_count: usize,
}

impl Tickets {
    pub fn watch_holder(&mut self, ticket_id: u64) {
        self.unwatched_holder_ids.push(ticket_id);
        self.watch_requested.notify_waiters();
    }

    /// Returns the next request for the watch stream. The requests of new holders come last.
    pub fn pop_watch_request(&mut self) -> Option<WatchRequest> {
        if self.watch_requests.is_empty() {
            self.request_holder_watches();
        }
        self.watch_requests.pop_front()
    }

    fn request_holder_watches(&mut self) {
        let get_key = |ticket_id| {
            let &key_number = self.key_numbers_by_ticket.get(&ticket_id)?;
            let entry = self.entries.get(&key_number)?;
            (!entry.is_released && entry.watch_id.is_none())
                .then(|| (entry.key.clone(), key_number))
        };
        let mut keys: Vec<_> =
            self.unwatched_holder_ids.iter().copied().filter_map(get_key).collect();
        self.unwatched_holder_ids = Vec::new();
        keys.sort_unstable();
        keys.dedup();
        // One transaction verifies a group.
        for chunk in keys.chunks(MAX_TXN_OPERATIONS) {
            if chunk.len() < MIN_GROUP_SIZE || self.are_range_watches_denied {
                chunk.iter().for_each(|&(_, key_number)| self.watch_holder_key(key_number));
            } else {
                self.watch_holder_group(chunk);
            }
        }
    }

    fn watch_holder_key(&mut self, key_number: u64) {
        let watch_id = self.id_pool.allocate_id();
        self.set_watch_id(key_number, watch_id);
        self.key_numbers_by_watch.insert(watch_id, key_number);
        self.push_watch_request(WatchRequest::Create(watch_id));
    }

    /// `keys` must be sorted, and not empty.
    fn watch_holder_group(&mut self, keys: &[(Arc<str>, u64)]) {
        let watch_id = self.id_pool.allocate_id();
        let key_numbers: Vec<_> = keys.iter().map(|&(_, key_number)| key_number).collect();
        key_numbers.iter().for_each(|&key_number| self.set_watch_id(key_number, watch_id));
        let (key, last_key) = (keys[0].0.clone().into(), keys[keys.len() - 1].0.as_bytes());
        let range = WatchRange { key, end_key: [last_key, &[0]].concat(), includes_puts: false };
        let group = HolderGroup { range, key_numbers, holder_count: keys.len(), event_count: 0 };
        self.holder_groups.insert(watch_id, group);
        self.push_watch_request(WatchRequest::Create(watch_id));
    }

    fn set_watch_id(&mut self, key_number: u64, watch_id: u64) {
        self.entries.entry(key_number).and_modify(|it| it.watch_id = NonZeroU64::new(watch_id));
    }

    pub(super) fn unwatch_holder(&mut self, key_number: u64) {
        let watch_id = self.entries.get_mut(&key_number).and_then(|it| it.watch_id.take());
        let Some(watch_id) = watch_id.map(NonZeroU64::get) else { return };
        if let Some(group) = self.holder_groups.get_mut(&watch_id) {
            group.holder_count -= 1;
            if group.holder_count > 0 {
                return;
            }
            self.holder_groups.remove(&watch_id);
        }
        self.key_numbers_by_watch.remove(&watch_id);
        self.interrupted_watch_ids.remove(&watch_id);
        self.push_watch_request(WatchRequest::Cancel(watch_id));
    }

    /// Returns the key number and the entry of each holder that remains in the group `watch_id`.
    fn iter_group(&self, watch_id: u64) -> impl Iterator<Item = (u64, &TicketEntry<TicketState>)> {
        let key_numbers =
            self.holder_groups.get(&watch_id).into_iter().flat_map(|it| &it.key_numbers);
        key_numbers
            .filter_map(|&key_number| Some((key_number, self.entries.get(&key_number)?)))
            .filter(move |(_, entry)| entry.watch_id == NonZeroU64::new(watch_id))
    }

    /// Returns the conditions under which no key of the group `watch_id` has been deleted.
    pub fn list_group_conditions(&self, watch_id: u64) -> Vec<Compare> {
        let create_condition = |(_, entry): (_, &TicketEntry<TicketState>)| {
            Compare::create_revision(&*entry.key, CompareOp::Equal, entry.create_revision)
        };
        self.iter_group(watch_id).map(create_condition).collect()
    }

    /// Gives each holder of the group `watch_id` its own watch, which also verifies its key. Returns
    /// false if there is no such group.
    pub fn split_holder_group(&mut self, watch_id: u64) -> bool {
        let key_numbers: Vec<_> = self.iter_group(watch_id).map(|(number, _)| number).collect();
        if self.holder_groups.remove(&watch_id).is_none() {
            return false;
        }
        self.push_watch_request(WatchRequest::Cancel(watch_id));
        key_numbers.into_iter().for_each(|key_number| self.watch_holder_key(key_number));
        true
    }

    /// Reports the holders whose keys the `deletions` of the watch `watch_id` removed.
    pub(super) fn apply_holder_events(&mut self, watch_id: u64, deletions: &[Event]) {
        for deleted in deletions.iter().filter_map(Event::kv) {
            if let Some(key_number) = parse_own_key_number(self.lease_id, deleted.key())
                && let Some(entry) = self.entries.get_mut(&key_number)
                && entry.watch_id == NonZeroU64::new(watch_id)
                && entry.key.as_bytes() == deleted.key()
                && entry.create_revision < deleted.mod_revision()
            {
                report_decision(entry, None);
            }
        }
        if let Some(group) = self.holder_groups.get_mut(&watch_id) {
            group.event_count += deletions.len();
            if group.event_count > MAX_EVENTS_PER_KEY * group.key_numbers.len() {
                self.split_holder_group(watch_id);
            }
        }
    }
}
