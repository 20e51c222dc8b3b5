//! Sends the backlog in rounds of concurrent transactions, one round at a time.
//!
//! A ticket's token is its create revision, so a transaction creates at most one ticket per name.
//! etcd may apply a round's transactions in any order. The tickets of one name in a round therefore
//! have the same mode and value, and their keys are assigned to the callers in create-revision
//! order.

use std::collections::VecDeque;
use std::sync::Arc;

use etcd_client::GetResponse;
use futures_util::future::join_all;
use tokio::sync::Notify;

use super::backlog::{Backlog, fail_ops};
use super::batch::{MAX_TXN_OPERATIONS, PreviewKind, Request, RequestResult, send_batch};
use super::error::{ErrorClass, RequestError};
use super::layout;
use super::state::SessionState;
use super::tickets::Tickets;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::mode::Mode;
use crate::model::queue_id::QueueId;
use crate::os::sync::{Mutex, wait_for};
use crate::store::common::batcher::{Batcher, ItemIndex};
use crate::store::common::queue::GrantDecision;
use crate::store::{Op, OpKind, Reply};

const MAX_TXNS_PER_ROUND: usize = 16;
/// `changes` and `tries` each use at most a quarter of a round, so that creations are never
/// starved.
const MAX_REQUESTS_PER_KIND: usize = MAX_TXNS_PER_ROUND / 4 * MAX_TXN_OPERATIONS;
/// The maximum of [`Request::count_operations`].
const MAX_REQUEST_OPERATIONS: usize = 2;

struct Round {
    txns: Batcher<Request>,
    changes: Vec<(Op, ItemIndex)>,
    tries: Vec<(QueueId, VecDeque<Op>, ItemIndex)>,
    /// For each queue, its operations in order and the same number of keys.
    creations: Vec<(Vec<Op>, Vec<NewKey>)>,
    /// True if the only request is a try's creation, which requires an empty queue.
    is_conditional: bool,
}

struct NewKey {
    key_number: u64,
    key: Arc<str>,
    preview_kind: Option<PreviewKind>,
    request_index: ItemIndex,
}

impl Round {
    fn new() -> Self {
        let (changes, tries, creations, is_conditional) = Default::default();
        Self { txns: Batcher::new(MAX_TXN_OPERATIONS), changes, tries, creations, is_conditional }
    }

    /// Returns the first transaction from `start_index` on that has capacity for any request.
    fn find_free_txn(&self, start_index: usize) -> Option<usize> {
        let txn_index = self.txns.find_batch(start_index, MAX_REQUEST_OPERATIONS);
        (txn_index < MAX_TXNS_PER_ROUND).then_some(txn_index)
    }

    fn add_request(&mut self, txn_index: usize, request: Request) -> ItemIndex {
        self.txns.push_to(txn_index, request.count_operations(), request)
    }
}

pub(super) struct Writer {
    state: Arc<SessionState>,
    /// Locked before `state.tickets`.
    backlog: Mutex<Backlog>,
    backlog_changed: Notify,
}

impl Writer {
    pub fn new(state: Arc<SessionState>) -> Self {
        Self { state, backlog: Mutex::default(), backlog_changed: Notify::new() }
    }

    /// Replies to the `ops` that need no write, and adds the remaining operations to the backlog.
    pub fn submit_ops(&self, ops: Vec<Op>) {
        let (mut backlog, mut tickets) = (self.backlog.lock(), self.state.tickets.lock());
        for op in ops {
            match op.kind {
                OpKind::Enqueue => backlog.push_enqueue(op),
                OpKind::Downgrade => backlog.changes.push_back(op),
                OpKind::Withdraw => {
                    tickets.release_locally(op.ticket.id);
                    if tickets.may_be_stored(op.ticket.id) {
                        backlog.changes.push_back(op);
                    } else {
                        op.reply(Reply::Absent);
                    }
                }
                OpKind::Watch => {
                    tickets.watch_holder(op.ticket.id);
                    op.reply(Reply::Done);
                }
            }
        }
        self.backlog_changed.notify_waiters();
    }

    pub async fn run_write_loop(self: Arc<Self>) {
        loop {
            wait_for(&self.backlog_changed, || (!self.backlog.lock().is_empty()).then_some(()))
                .await;
            match self.delete_orphan_keys().await {
                Ok(()) => {
                    let lone_try_id = self.backlog.lock().promote_lone_try();
                    self.prepare_creations().await;
                    self.write_round(lone_try_id).await;
                }
                Err(error) => self.backlog.lock().fail_all(&error),
            }
            // Lets the callers on this thread add their next operations to the next round.
            tokio::task::yield_now().await;
        }
    }

    /// Fences the creations with an unknown outcome, and deletes their keys. A full database or a
    /// revoked permission must not block releases, so a permanent error is ignored and the next
    /// round retries.
    async fn delete_orphan_keys(&self) -> Result<()> {
        let SessionState { cluster, lease, epoch, tickets, .. } = &*self.state;
        cluster.get_connection().await?;
        let is_fenced = match epoch.fence_requests(lease).await {
            Err(error) if error.is_retryable() => return Err(error),
            result => result.is_ok(),
        };
        let orphan_keys = tickets.lock().list_orphan_keys();
        let deletions: Vec<_> = orphan_keys.into_iter().map(Request::Delete).collect();
        let mut are_all_deleted = true;
        for chunk in deletions.iter().collect::<Vec<_>>().chunks(MAX_TXN_OPERATIONS) {
            for failure in send_batch(&self.state, chunk).await.into_iter().filter_map(Result::err)
            {
                if failure.error.is_retryable() {
                    return Err(failure.error);
                }
                are_all_deleted = false;
            }
        }
        if is_fenced && are_all_deleted {
            tickets.lock().clear_orphan_keys();
        }
        Ok(())
    }

    /// Ensures that there is a lease, an epoch key and space, or else fails the creations in the
    /// backlog.
    async fn prepare_creations(&self) {
        let SessionState { cluster, lease, epoch, history, .. } = &*self.state;
        if self.backlog.lock().creations.queue_count() > 0
            && let Err(error) = history.check_capacity(cluster).await
        {
            return self.backlog.lock().creations.fail_all(&error);
        }
        loop {
            let Some(queue_id) = self.backlog.lock().creations.peek_queue().cloned() else {
                return;
            };
            let result = lease.ensure_granted().await.and(epoch.ensure_key(&queue_id.key).await);
            let Err(error) = result else { return };
            let creations = &mut self.backlog.lock().creations;
            if error.kind() == ErrorKind::Denied {
                fail_ops(creations.pop_queue().into_iter().flat_map(|(_, ops)| ops), &error);
            } else {
                creations.fail_all(&error);
            }
        }
    }

    async fn write_round(&self, lone_try_id: Option<u64>) {
        let round =
            self.plan_round(&mut self.backlog.lock(), &mut self.state.tickets.lock(), lone_try_id);
        let txn_futures = round.txns.iter_batches().map(|requests| async move {
            let results = send_batch(&self.state, &requests.iter().collect::<Vec<_>>()).await;
            results.into_iter().map(Some).collect::<Vec<_>>()
        });
        let mut results = join_all(txn_futures).await;
        let mut take_result = |(txn_index, index): ItemIndex| -> RequestResult {
            results[txn_index][index].take().expect("each request has exactly one result")
        };

        let (mut backlog, mut tickets) = (self.backlog.lock(), self.state.tickets.lock());
        for (op, request_index) in round.changes {
            let reply = match take_result(request_index) {
                Ok(response) => {
                    if op.kind == OpKind::Withdraw {
                        tickets.remove_ticket(&op, response.revision);
                    }
                    if response.was_found { Reply::Done } else { Reply::Absent }
                }
                Err(failure) => self.handle_error(failure, &op.ticket.key).into(),
            };
            op.reply(reply);
        }
        let (mut new_tickets, mut retryable_error) = (Vec::new(), None);
        // A transfer may already have listed the tickets, so this round's keys become orphans.
        let is_lease_replaced =
            self.state.lease.get_ids().is_some_and(|(_, id)| id != tickets.round_lease_id);
        for (ops, keys) in round.creations {
            let mut keys: Vec<_> =
                keys.into_iter().map(|key| (take_result(key.request_index), key)).collect();
            keys.sort_by_key(|(result, _)| result.as_ref().map_or(i64::MAX, |it| it.revision));
            for (op, (result, NewKey { key_number, key, preview_kind, .. })) in
                ops.into_iter().zip(keys)
            {
                match result {
                    Ok(_) if is_lease_replaced => {
                        tickets.add_orphan_key(op.ticket.id, key);
                        let error = Error::unavailable("etcd has elected a new leader");
                        op.reply(retryable_error.get_or_insert(error).clone().into());
                    }
                    Ok(response) => {
                        tickets.add_ticket(op, key_number, key, response.revision);
                        new_tickets.push((key_number, preview_kind.zip(response.range)));
                    }
                    Err(RequestError { class: ErrorClass::CompareFailed, .. })
                        if round.is_conditional =>
                    {
                        backlog.record_try_preview(true);
                        backlog.tries.push_op(op);
                    }
                    Err(failure) => {
                        if failure.is_outcome_unknown() {
                            tickets.add_orphan_key(op.ticket.id, key);
                        }
                        let error = self.handle_error(failure, &op.ticket.key);
                        if error.is_retryable() {
                            retryable_error.get_or_insert_with(|| error.clone());
                        }
                        op.reply(error.into());
                    }
                }
            }
        }
        // Later creations are retried too, so that none is enqueued before a failed creation.
        if let Some(error) = retryable_error {
            backlog.creations.fail_all(&error);
        }
        tickets.end_round();
        for (key_number, preview) in new_tickets {
            tickets.decide_grant(key_number, preview);
        }
        for (queue_id, ops, request_index) in round.tries {
            match take_result(request_index) {
                Ok(response) => {
                    decide_tries(&mut backlog, &tickets, &queue_id, ops, response.range)
                }
                Err(failure) => fail_ops(ops, &self.handle_error(failure, &queue_id.key)),
            }
        }
    }

    fn handle_error(&self, failure: RequestError, name: &str) -> Error {
        self.state.lease.handle_error(failure.with_key_prefix(name))
    }

    fn plan_round(
        &self,
        backlog: &mut Backlog,
        tickets: &mut Tickets,
        lone_try_id: Option<u64>,
    ) -> Round {
        let mut round = Round::new();
        tickets.begin_round(self.state.lease.get_ids());
        let first_op = backlog.creations.peek_op_queue().and_then(VecDeque::front);
        if first_op.is_some_and(|op| Some(op.ticket.id) == lone_try_id)
            && let Some((queue_id, mut pending_ops)) = backlog.creations.pop_queue()
        {
            let later_ops = pending_ops.split_off(1);
            round.is_conditional = true;
            self.plan_creations(&mut round, tickets, &queue_id, &mut pending_ops);
            backlog.creations.requeue_ops(queue_id, later_ops);
            return round;
        }
        while round.changes.len() < MAX_REQUESTS_PER_KIND
            && let Some(txn_index) = round.find_free_txn(0)
            && let Some(op) = backlog.changes.pop_front()
        {
            let request = match (op.kind, tickets.get_stored_key(op.ticket.id)) {
                (OpKind::Withdraw, Some((key, _))) => Request::Delete(key),
                (_, Some((key, create_revision))) => {
                    Request::Update { key, create_revision, value: self.encode_value(Mode::Read) }
                }
                (_, None) => {
                    op.reply(Reply::Absent);
                    continue;
                }
            };
            let request_index = round.add_request(txn_index, request);
            round.changes.push((op, request_index));
        }
        while round.tries.len() < MAX_REQUESTS_PER_KIND
            && let Some(txn_index) = round.find_free_txn(0)
            && let Some((queue_id, ops)) = backlog.tries.pop_queue()
        {
            let request = Request::Preview(layout::format_queue_prefix(&queue_id));
            let request_index = round.add_request(txn_index, request);
            round.tries.push((queue_id, ops, request_index));
        }
        for _ in 0..backlog.creations.queue_count() {
            let next_queue = round.find_free_txn(0).and_then(|_| backlog.creations.pop_queue());
            let Some((queue_id, mut pending_ops)) = next_queue else { break };
            self.plan_creations(&mut round, tickets, &queue_id, &mut pending_ops);
            backlog.creations.requeue_ops(queue_id, pending_ops);
        }
        round
    }

    /// Moves the leading `pending_ops` of one mode and value into `round`, each into a later
    /// transaction.
    fn plan_creations(
        &self,
        round: &mut Round,
        tickets: &mut Tickets,
        queue_id: &QueueId,
        pending_ops: &mut VecDeque<Op>,
    ) {
        let Some(mode) = pending_ops.front().map(|op| op.ticket.mode) else { return };
        let value = self.encode_value(mode);
        let waits = pending_ops.front().is_some_and(|op| op.ticket.waits);
        let preview_kind = tickets.select_preview(queue_id, mode, waits);
        let preview = preview_kind.map(|kind| (kind, layout::format_queue_prefix(queue_id)));
        let (mut ops, mut keys, mut start_index) = (Vec::new(), Vec::new(), 0);
        while let Some(txn_index) = round.find_free_txn(start_index)
            && pending_ops
                .front()
                .zip(ops.first())
                .is_none_or(|(op, first)| is_interchangeable(op, first))
            && pending_ops.front().is_some_and(|op| op.ticket.mode == mode)
            && let Some(op) = pending_ops.pop_front()
        {
            if op.ticket.is_released() {
                op.reply(Reply::Done);
                continue;
            }
            let key_id = tickets.allocate_key_id(&queue_id.key);
            let (key, value) = if let Some(value) = op.ticket.options.value() {
                let identity = &self.state.lease.handle.identity;
                (key_id.format_candidate_key(&queue_id.key, identity), value.into())
            } else if op.ticket.options.get_held_locks().is_some() {
                let value = layout::encode_ticket_value(&op.ticket.get_identity(), mode);
                (key_id.format_key(&queue_id.key, mode), value)
            } else {
                (key_id.format_key(&queue_id.key, mode), value.clone())
            };
            let key = Arc::<str>::from(key);
            let request = Request::Create {
                key: key.clone(),
                value,
                lease_id: tickets.round_lease_id,
                preview: preview.clone(),
                empty_prefix: round.is_conditional.then(|| layout::format_queue_prefix(queue_id)),
            };
            let request_index = round.add_request(txn_index, request);
            keys.push(NewKey { key_number: key_id.key_number, key, preview_kind, request_index });
            ops.push(op);
            start_index = txn_index + 1;
        }
        round.creations.push((ops, keys));
    }

    fn encode_value(&self, mode: Mode) -> Vec<u8> {
        layout::encode_ticket_value(&self.state.lease.handle.identity, mode)
    }
}

/// Returns true if either operation may be assigned the key that was created for the other.
fn is_interchangeable(op: &Op, other: &Op) -> bool {
    let (options, other_options) = (&op.ticket.options, &other.ticket.options);
    options.value() == other_options.value()
        && options.get_held_locks() == other_options.get_held_locks()
}

/// Replies `Busy` to the `tries` that `preview` proves blocked. Mutually compatible `tries` move to
/// `backlog.creations`; conflicting `tries` read the queue again in the next round.
fn decide_tries(
    backlog: &mut Backlog,
    tickets: &Tickets,
    queue_id: &QueueId,
    tries: VecDeque<Op>,
    preview: Option<GetResponse>,
) {
    let is_complete = preview.as_ref().is_some_and(|preview| !preview.more());
    let stored_keys = preview.as_ref().map_or(&[][..], GetResponse::kvs);
    backlog.record_try_preview(!stored_keys.is_empty());
    let queue = tickets.build_queue(queue_id, stored_keys);
    let mut grant_state = queue.grant_state();
    for op in tries {
        match queue.decide_for_new_ticket(op.ticket.mode) {
            GrantDecision::Blocked => op.reply(Reply::Busy),
            GrantDecision::LimitMismatch(mismatch) if is_complete => {
                op.reply(Reply::Rejected(mismatch.into_error(&queue_id.key)));
            }
            GrantDecision::Granted if !grant_state.try_grant(op.ticket.mode) => {
                backlog.tries.push_op(op);
            }
            _ => backlog.creations.push_op(op),
        }
    }
}
