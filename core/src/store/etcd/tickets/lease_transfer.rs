//! Tracks which lease each ticket's key is on.

use std::sync::Arc;

use super::Tickets;
use crate::model::queue_id::QueueId;
use crate::store::{DeletionCause, Reply};

pub(in crate::store::etcd) struct StoredKey {
    key_number: u64,
    pub queue_id: QueueId,
    pub key: Arc<str>,
    pub create_revision: i64,
}

impl Tickets {
    pub fn list_keys_on_other_leases(&self, lease_id: i64) -> Vec<StoredKey> {
        let entries =
            self.entries.iter().filter(|(_, it)| it.lease_id != lease_id && !it.is_deleted);
        entries
            .map(|(&key_number, entry)| StoredKey {
                key_number,
                queue_id: QueueId::new(entry.ticket.key.clone(), entry.ticket.mode),
                key: entry.key.clone(),
                create_revision: entry.create_revision,
            })
            .collect()
    }

    /// Records that `stored` is now on `lease_id`. With `None`, reports its ticket as lost. The key
    /// may still exist, so a holder gets its grace period before the withdrawal.
    pub fn record_transfer(&mut self, stored: &StoredKey, lease_id: Option<i64>) {
        let entry = self.entries.get_mut(&stored.key_number);
        let Some(entry) = entry.filter(|it| it.create_revision == stored.create_revision) else {
            return;
        };
        match lease_id {
            Some(lease_id) => entry.lease_id = lease_id,
            // Its own withdrawal may have preceded the transfer.
            None if entry.is_released => {}
            None => {
                entry.is_deleted = true;
                entry.ticket.set_deletion_cause(DeletionCause::TransferFailed);
                entry.ticket.mark_deleted_with_grace_period();
                entry.pending_op.take().into_iter().for_each(|op| op.reply(Reply::Done));
            }
        }
    }
}
