//! Operations that the writer has not sent yet.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use crate::model::error::Error;
use crate::model::queue_id::QueueId;
use crate::store::Op;
use crate::store::common::ticket_table::ShrinkingMap;

/// A failed conditional write costs more than a read, since every member loads the whole queue.
const READS_AFTER_BUSY_TRY: u32 = 16;

#[derive(Default)]
pub(super) struct Backlog {
    /// Withdrawals and downgrades.
    pub changes: VecDeque<Op>,
    /// Non-blocking acquires, which read the queue before writing. A `Busy` result therefore adds
    /// no revision, and creates no ticket that would block the next attempt.
    pub tries: PerQueueOps,
    pub creations: PerQueueOps,
    /// The number of tries that must find no key before one skips its read again.
    remaining_reads: u32,
}

impl Backlog {
    pub fn push_enqueue(&mut self, op: Op) {
        if op.ticket.waits { &mut self.creations } else { &mut self.tries }.push_op(op);
    }

    /// If the only operation is a try, and recent tries found no keys, moves it to `creations` and
    /// returns its ticket's id. The caller must create that ticket only if its queue is empty.
    pub fn promote_lone_try(&mut self) -> Option<u64> {
        let has_only_tries = self.changes.is_empty() && self.creations.queue_count() == 0;
        if self.remaining_reads > 0 || !has_only_tries || !self.tries.has_one_op() {
            return None;
        }
        let op = self.tries.pop_queue()?.1.pop_front()?;
        let ticket_id = op.ticket.id;
        self.creations.push_op(op);
        Some(ticket_id)
    }

    pub fn record_try_preview(&mut self, has_keys: bool) {
        self.remaining_reads =
            if has_keys { READS_AFTER_BUSY_TRY } else { self.remaining_reads.saturating_sub(1) };
    }

    pub fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.tries.queue_count() + self.creations.queue_count() == 0
    }

    pub fn fail_all(&mut self, error: &Error) {
        fail_ops(std::mem::take(&mut self.changes), error);
        self.tries.fail_all(error);
        self.creations.fail_all(error);
    }
}

/// A FIFO of operations for each queue. The queues are served in round-robin order.
#[derive(Default)]
pub(super) struct PerQueueOps {
    ops_by_queue: ShrinkingMap<QueueId, VecDeque<Op>>,
    round_robin: VecDeque<QueueId>,
}

impl PerQueueOps {
    pub fn push_op(&mut self, op: Op) {
        match self.ops_by_queue.entry(QueueId::new(op.ticket.key.clone(), op.ticket.mode)) {
            Entry::Occupied(entry) => entry.into_mut().push_back(op),
            Entry::Vacant(entry) => {
                self.round_robin.push_back(entry.key().clone());
                entry.insert(VecDeque::from([op]));
            }
        }
    }

    pub fn queue_count(&self) -> usize {
        self.round_robin.len()
    }

    fn has_one_op(&self) -> bool {
        self.queue_count() == 1 && self.peek_op_queue().is_some_and(|ops| ops.len() == 1)
    }

    /// Returns the operations of the queue that `pop_queue` would return.
    pub fn peek_op_queue(&self) -> Option<&VecDeque<Op>> {
        self.ops_by_queue.get(self.peek_queue()?)
    }

    pub fn peek_queue(&self) -> Option<&QueueId> {
        self.round_robin.front()
    }

    pub fn pop_queue(&mut self) -> Option<(QueueId, VecDeque<Op>)> {
        let queue_id = self.round_robin.pop_front()?;
        let ops = self.ops_by_queue.remove(&queue_id)?;
        self.round_robin.shrink_to(self.ops_by_queue.capacity().max(64) * 2);
        Some((queue_id, ops))
    }

    /// Reinserts the remaining `ops` of the queue that `pop_queue` just returned.
    pub fn requeue_ops(&mut self, queue_id: QueueId, ops: VecDeque<Op>) {
        if !ops.is_empty() {
            self.round_robin.push_back(queue_id.clone());
            self.ops_by_queue.insert(queue_id, ops);
        }
    }

    pub fn fail_all(&mut self, error: &Error) {
        while let Some((_, ops)) = self.pop_queue() {
            fail_ops(ops, error);
        }
    }
}

pub(super) fn fail_ops(ops: impl IntoIterator<Item = Op>, error: &Error) {
    ops.into_iter().for_each(|op| op.reply(error.clone().into()));
}
