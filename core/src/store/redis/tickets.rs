//! Applies script results and push messages to the session's tickets, and renews and polls them.
//!
//! Push messages only reduce latency. The server stores every grant, so a ticket check detects a
//! grant whose message was lost.

mod transfers;

use std::mem::replace;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::sleep;

use super::config::Topology;
use super::context::SessionContext;
use super::durability::BatchContext;
use super::error::create_protocol_error;
use super::handoff::supports_handoff;
use super::primary::MAX_REQUESTS_PER_CALL;
use super::primary_connection::PrimaryConnection;
use super::request::{Payload, Request, TicketCheck};
use super::router::SlotRouter;
use super::script_call::{Blocker, OpResult, Predecessor};
use super::ticket_state::{
    GrantMessage, Phase, QueueWaiters, SessionTickets, TicketState, get_queue_id,
};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::mode::Mode;
use crate::model::queue_id::QueueId;
use crate::os::clock::BootInstant;
use crate::os::sync::Mutex;
use crate::store::common::queue::LimitMismatch;
use crate::store::{DeletionCause, Op, OpKind, Reply, Ticket};

/// The poll interval when notifications are available, because a grant to a crashed waiter notifies
/// no other waiter. The default renewal interval is shorter.
const FALLBACK_POLL_INTERVAL: Duration = Duration::from_millis(3400);
/// The bounds of the poll interval when notifications are unavailable.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The poll interval on an evicting server, because the eviction of a queue notifies no waiter.
const EVICTION_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// A ticket's validity divided by the renewal slack.
const AGE_BUCKET_COUNT: usize = 12;

pub(super) struct TicketTracker {
    context: Arc<SessionContext>,
    router: Arc<SlotRouter>,
    table: Mutex<SessionTickets>,
    /// Notified when the table's `next_poll_at` moves earlier.
    poll_rescheduled: Notify,
}

impl TicketTracker {
    pub fn new(context: Arc<SessionContext>, router: Arc<SlotRouter>) -> Self {
        Self { context, router, table: Mutex::default(), poll_rescheduled: Notify::new() }
    }

    pub fn count_tickets(&self) -> usize {
        self.table.lock().entries.len()
    }

    pub fn submit_payload(&self, payload: Payload) {
        self.submit_request(Request::new(&self.context.config.layout, payload));
    }

    pub fn submit_request(&self, request: Request) {
        match self.router.find_primary(request.slot) {
            Ok(primary) => primary.push_request(request),
            Err(error) => self.fail_request(request, &error),
        }
    }

    pub fn fail_request(&self, request: Request, error: &Error) {
        match request.payload {
            // The ACL denies this key, so every retry would fail. A waiter's entry expires after
            // its lease.
            Payload::Op(op)
                if op.kind == OpKind::Withdraw
                    && error.kind() == ErrorKind::Denied
                    && !op.ticket.is_granted() =>
            {
                self.remove_ticket(&op.ticket);
                op.reply(Reply::Absent);
            }
            Payload::Op(op) => op.reply(error.clone().into()),
            Payload::Check(check) => self.finish_check(check, Err(error.clone())),
            Payload::Transfer(queue_id) => self.fail_transfer(&queue_id, error),
            Payload::Key(request) => drop(request.result_sender.send(Err(error.clone()))),
        }
    }

    fn submit_check(&self, check: TicketCheck) {
        // One change often causes two notifications: a message and a key invalidation.
        if check.tracks_key
            && let Some(entry) = self.table.lock().entries.get_mut(&check.ticket.id)
            && replace(&mut entry.has_queued_poll, true)
        {
            return;
        }
        self.submit_payload(Payload::Check(check));
    }

    pub fn check_ticket(&self, ticket: &Arc<Ticket>) {
        let ticket = ticket.clone();
        self.submit_check(TicketCheck { ticket, tracks_key: false, round_errors: None });
    }

    pub fn poll_queue(&self, queue_id: &QueueId) {
        let check = self.table.lock().build_poll(queue_id);
        check.into_iter().for_each(|check| self.submit_check(check));
    }

    /// Checks one more waiter of Redisson's semaphore `name`, in the round trip of a permit's
    /// release. Such a waiter is granted only by its own request.
    pub fn check_next_waiter(&self, name: &str) {
        let mut table = self.table.lock();
        let SessionTickets { entries, waiters, .. } = &mut *table;
        let queue = waiters.get(&QueueId { key: name.into(), is_semaphore: false });
        let mut ids = queue.into_iter().flat_map(|it| &it.ticket_ids).take(MAX_REQUESTS_PER_CALL);
        let ticket = ids.find_map(|id| {
            let entry = entries.get_mut(id)?;
            (!replace(&mut entry.is_offered_permit, true)).then(|| entry.ticket.clone())
        });
        drop(table);
        ticket.iter().for_each(|ticket| self.check_ticket(ticket));
    }

    fn grant_ticket(&self, ticket: &Arc<Ticket>, token: u64, connection: &PrimaryConnection) {
        let mut table = self.table.lock();
        table.remove_waiter(ticket);
        if let Some(entry) = table.entries.get_mut(&ticket.id) {
            entry.phase = Phase::Held { token, connection_number: connection.number };
            entry.granted_at = BootInstant::now();
            let run_id = entry.run_id;
            if let Some(waiters) = table.find_waiters(ticket) {
                waiters.handoff.head_run_id = waiters.handoff.head_run_id.max(run_id);
            }
        }
        drop(table);
        ticket.grant(token);
    }

    /// Afterwards, no result or message grants or renews `ticket`.
    pub fn remove_ticket(&self, ticket: &Arc<Ticket>) {
        self.table.lock().remove_ticket(ticket);
    }

    /// With a quarantine, the index blocks the name until the withdrawal, so the holder gets a
    /// grace period.
    fn mark_lost(&self, ticket: &Arc<Ticket>) {
        // In a cluster, a holder that never waited has no subscription, so it is not notified of a
        // force release.
        ticket.set_deletion_cause(match self.context.config.topology {
            Topology::Cluster => DeletionCause::KeyLostOrForceRelease,
            _ => DeletionCause::KeyLost,
        });
        self.remove_ticket(ticket);
        match self.context.config.quarantine.is_zero() {
            true => ticket.mark_deleted(),
            false => ticket.mark_deleted_with_grace_period(),
        }
    }

    fn extend_validity(&self, ticket: &Arc<Ticket>, valid_from: BootInstant) {
        if let Some(entry) = self.table.lock().entries.get_mut(&ticket.id) {
            (entry.renewed_at, entry.needs_check) = (valid_from, false);
        }
        ticket.extend_validity(valid_from, self.context.config.get_validity());
    }

    /// Records that `request` is being sent, and returns its opcode.
    pub fn begin_request(&self, request: &Request) -> &'static str {
        match &request.payload {
            Payload::Op(op) => self.begin_op(op),
            Payload::Check(check) => self.begin_check(check.ticket.id),
            Payload::Key(request) => request.opcode,
            Payload::Transfer(_) => "transfer",
        }
    }

    fn begin_op(&self, op: &Op) -> &'static str {
        match op.kind {
            OpKind::Enqueue => {
                let is_exclusive = op.ticket.mode.is_exclusive();
                let state = TicketState { is_exclusive, ..Default::default() };
                self.table.lock().entries.add_ticket(&op.ticket, state);
                if op.ticket.waits { "wait" } else { "try" }
            }
            OpKind::Downgrade => "downgrade",
            OpKind::Withdraw => "withdraw",
            OpKind::Watch => "check",
        }
    }

    fn begin_check(&self, ticket_id: u64) -> &'static str {
        let mut table = self.table.lock();
        let Some(entry) = table.entries.get_mut(&ticket_id) else { return "check" };
        entry.has_queued_poll = false;
        match entry.phase {
            Phase::Held { .. } if entry.is_exclusive => "extend",
            _ => "check",
        }
    }

    pub fn apply_result(&self, request: Request, result: OpResult, batch: &BatchContext) {
        match request.payload {
            Payload::Op(op) => self.apply_op_result(op, result, batch),
            Payload::Check(check) => self.apply_check_result(check, result, batch),
            Payload::Transfer(queue_id) => match result {
                OpResult::Transferred { is_holder, must_yield } => {
                    self.apply_transfer_result(queue_id, &is_holder, must_yield, batch);
                }
                result => {
                    let address = &batch.connection.primary.address;
                    let error = create_protocol_error(address, format_args!("{result:?}"));
                    self.fail_transfer(&queue_id, &error);
                }
            },
            Payload::Key(request) => {
                let _ = request.result_sender.send(match (&result, request.opcode) {
                    (OpResult::Done, "claim" | "set_ttl")
                    // A retry finds the permit absent, although its release may be unreplicated.
                    | (OpResult::Done | OpResult::Absent, "release_permit") => {
                        batch.valid_from.clone().map(|_| result)
                    }
                    _ => Ok(result),
                });
            }
        }
    }

    /// Completes a withdrawal that needs no further action.
    pub fn confirm_release(&self, request: Request) {
        if let Payload::Op(op) = request.payload {
            op.reply(Reply::Done);
        }
    }

    fn apply_op_result(&self, op: Op, result: OpResult, batch: &BatchContext) {
        let reply = match (op.kind, result) {
            (OpKind::Enqueue, OpResult::NotALock(redis_type)) => {
                create_not_a_lock_error(&op.ticket.key, &redis_type).into()
            }
            (OpKind::Enqueue, result) => {
                self.apply_enqueue_result(&op, result, batch).unwrap_or_else(Reply::from)
            }
            (OpKind::Downgrade, OpResult::Absent) => {
                self.mark_lost(&op.ticket);
                Reply::Absent
            }
            (_, OpResult::Absent) => {
                self.remove_ticket(&op.ticket);
                Reply::Absent
            }
            _ => Reply::Done,
        };
        self.add_reserved_tokens(&op.ticket, batch);
        if batch.is_pubsub_denied && op.kind != OpKind::Enqueue {
            self.poll_queue(&get_queue_id(&op.ticket));
        }
        op.reply(reply);
    }

    fn add_reserved_tokens(&self, ticket: &Arc<Ticket>, batch: &BatchContext) {
        if !batch.reserved_tokens.is_empty()
            && let Some(waiters) = self.table.lock().find_waiters(ticket)
        {
            waiters.handoff.add_tokens(&batch.reserved_tokens);
        }
    }

    /// Records the position of a waiter that the server has just appended.
    fn add_to_run(&self, ticket: &Arc<Ticket>, predecessor: Predecessor) {
        let mut table = self.table.lock();
        let waiters = table.find_waiters(ticket);
        let run_id = waiters.map_or(0, |it| it.handoff.add_waiter(ticket.id, predecessor));
        table.entries.entry(ticket.id).and_modify(|entry| entry.run_id = run_id);
    }

    fn apply_enqueue_result(
        &self,
        op: &Op,
        result: OpResult,
        batch: &BatchContext,
    ) -> Result<Reply> {
        let ticket = &op.ticket;
        // After an error the ticket keeps its queue position, and each retry renews its entry.
        let valid_from = batch.check_grant_allowed()?;
        let Some(Phase::Enqueuing { early_grant }) = self.table.lock().get_phase(ticket.id) else {
            return Ok(Reply::Absent);
        };
        match (result, ticket.mode) {
            (OpResult::Granted(token), _) => {
                self.extend_validity(ticket, valid_from);
                self.grant_ticket(ticket, token, batch.connection);
            }
            (OpResult::Waiting { blocker, poll_delay, predecessor }, _) => {
                self.extend_validity(ticket, valid_from);
                self.table.lock().set_phase(ticket.id, Phase::Waiting);
                self.schedule_poll(ticket, blocker, poll_delay, batch);
                // After a retry, only a withdrawal can reject the earlier attempt.
                if !op.outcome_unknown && supports_handoff(&self.context.config.layout, &**ticket) {
                    self.add_to_run(ticket, predecessor);
                }
                match early_grant {
                    // After a retry, the message may be for an earlier entry with the same id.
                    Some(grant) if !op.outcome_unknown => {
                        self.apply_grant_message(batch.connection, ticket, grant)
                    }
                    None if batch.is_subscribed || batch.is_pubsub_denied => {}
                    _ => self.check_ticket(ticket),
                }
            }
            (OpResult::Busy, _) => {
                self.remove_ticket(ticket);
                return Ok(Reply::Busy);
            }
            (OpResult::LimitMismatch(existing_limit), Mode::Permits { limit, .. }) => {
                let mismatch = LimitMismatch { requested_limit: limit, existing_limit };
                return Err(mismatch.into_error(&ticket.key));
            }
            (result, _) => {
                let address = &batch.connection.primary.address;
                return Err(create_protocol_error(address, format_args!("{result:?}")));
            }
        }
        Ok(Reply::Done)
    }

    fn apply_grant_message(
        &self,
        connection: &PrimaryConnection,
        ticket: &Arc<Ticket>,
        grant: GrantMessage,
    ) {
        // A ticket with a fixed TTL needs the check, which starts that TTL.
        if grant.is_final
            && ticket.options.expiry().get_ttl().is_none()
            && connection.can_skip_grant_verification()
        {
            self.grant_ticket(ticket, grant.token, connection);
        } else {
            self.check_ticket(ticket);
        }
    }

    /// Sets the poll timer of the queue of `ticket`, and starts tracking a foreign holder's key.
    fn schedule_poll(
        &self,
        ticket: &Arc<Ticket>,
        blocker: Blocker,
        poll_delay: Duration,
        batch: &BatchContext,
    ) {
        let (queue_id, mut table) = (get_queue_id(ticket), self.table.lock());
        let waiters = table.waiters.entry(queue_id.clone()).or_default();
        waiters.ticket_ids.insert(ticket.id);
        if blocker == Blocker::ForeignKeyWithoutExpiry && !replace(&mut waiters.has_warned, true) {
            tracing::warn!(
                lock = ?ticket.key,
                "waiting for a foreign Redis key that has no expiry; if the key is application data and not another library's lock, use another name or the prefix option"
            );
        }
        let is_foreign = blocker != Blocker::Ticket;
        let was_foreign = replace(&mut waiters.has_foreign_blocker, is_foreign);
        let must_poll = batch.is_pubsub_denied || (is_foreign && !batch.can_track_keys);
        waiters.poll_interval = match must_poll {
            true if waiters.poll_interval > MAX_POLL_INTERVAL => MIN_POLL_INTERVAL,
            true => (2 * waiters.poll_interval).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL),
            false if batch.is_evicting => EVICTION_POLL_INTERVAL,
            false => FALLBACK_POLL_INTERVAL,
        };
        let poll_at = BootInstant::now() + poll_delay.min(waiters.poll_interval);
        waiters.next_poll_at = poll_at;
        if table.next_poll_at.is_none_or(|deadline| poll_at < deadline) {
            table.next_poll_at = Some(poll_at);
            self.poll_rescheduled.notify_one();
        }
        drop(table);
        if is_foreign && !was_foreign && batch.can_track_keys {
            self.poll_queue(&queue_id);
        }
    }

    fn apply_check_result(&self, check: TicketCheck, result: OpResult, batch: &BatchContext) {
        let ticket = &check.ticket;
        let renew_ticket =
            || batch.valid_from.clone().map(|time| self.extend_validity(ticket, time));
        let phase = self.table.lock().get_phase(ticket.id);
        let outcome = match (phase, result) {
            // Only a transfer's result applies to a successor.
            (None | Some(Phase::Enqueuing { .. } | Phase::HandedOff { .. }), _) => Ok(()),
            (Some(Phase::Waiting), OpResult::Waiting { blocker, poll_delay, .. }) => {
                self.schedule_poll(ticket, blocker, poll_delay, batch);
                renew_ticket()
            }
            (Some(Phase::Waiting), OpResult::Granted(token)) => batch
                .check_grant_allowed()
                .and_then(|_| renew_ticket())
                .map(|()| self.grant_ticket(ticket, token, batch.connection)),
            (Some(Phase::Waiting), OpResult::NotALock(redis_type)) => {
                ticket.reject(create_not_a_lock_error(&ticket.key, &redis_type));
                Ok(())
            }
            (Some(Phase::Held { .. }), OpResult::Done) => renew_ticket(),
            // Once granted, Redisson's permits expire in the store independently of the ticket.
            (Some(Phase::Held { .. }), _) if ticket.options.expiry().is_transferable() => {
                renew_ticket()
            }
            (Some(Phase::Held { token, .. }), OpResult::Granted(stored)) if stored == token => {
                renew_ticket()
            }
            // Same connection: the grant message arrived before this stale reply, so renew.
            // Different connection: a failover lost the grant.
            (Some(Phase::Held { connection_number, .. }), OpResult::Waiting { .. })
                if connection_number == batch.connection.number =>
            {
                renew_ticket()
            }
            _ => {
                self.mark_lost(ticket);
                Ok(())
            }
        };
        self.add_reserved_tokens(ticket, batch);
        self.finish_check(check, outcome);
    }

    fn finish_check(&self, check: TicketCheck, outcome: Result<()>) {
        let mut table = self.table.lock();
        let Some(entry) = table.entries.get_mut(&check.ticket.id) else { return };
        entry.is_offered_permit = false;
        entry.is_in_renewal_round &= check.round_errors.is_none();
        if let Err(error) = outcome {
            (entry.needs_check, entry.has_queued_poll) = (true, false);
            match check.round_errors {
                Some(round_errors) => drop(round_errors.send(error)),
                None => self.context.lease.renew_now(),
            }
        }
    }

    /// Submits a check for each ticket that was not just renewed, so that retries for one failed
    /// shard do not overload the other shards. The order is by expiry, then by slot to share script
    /// calls.
    pub fn start_renewal_round(&self, error_sender: UnboundedSender<Error>) {
        let config = &*self.context.config;
        let (now, slack) = (BootInstant::now(), config.get_renewal_slack());
        let mut age_buckets: [Vec<Request>; AGE_BUCKET_COUNT] = Default::default();
        {
            let SessionTickets { entries, waiters, .. } = &mut *self.table.lock();
            for entry in entries.values_mut() {
                let age = ((now - entry.renewed_at).as_nanos() / slack.as_nanos()) as usize;
                let tracks_key = match entry.phase {
                    _ if entry.is_in_renewal_round || (age == 0 && !entry.needs_check) => continue,
                    Phase::Enqueuing { .. } | Phase::HandedOff { .. } => continue,
                    Phase::Held { .. } => false,
                    Phase::Waiting => waiters.get(&get_queue_id(&entry.ticket)).is_some_and(|it| {
                        it.has_foreign_blocker && it.ticket_ids.first() == Some(&entry.ticket.id)
                    }),
                };
                entry.is_in_renewal_round = true;
                let (ticket, round_errors) = (entry.ticket.clone(), Some(error_sender.clone()));
                let check = Payload::Check(TicketCheck { ticket, tracks_key, round_errors });
                age_buckets[age.min(AGE_BUCKET_COUNT - 1)]
                    .push(Request::new(&config.layout, check));
            }
        }
        for mut requests in age_buckets.into_iter().rev() {
            requests.sort_unstable_by_key(|request| request.slot);
            requests.into_iter().for_each(|request| self.submit_request(request));
        }
    }

    /// Starts a renewal round that checks every ticket. Called when notifications may be lost.
    pub fn recheck_all_tickets(&self) {
        let SessionTickets { entries, waiters, .. } = &mut *self.table.lock();
        // Without tokens, handoffs stop until the server responds again.
        for QueueWaiters { handoff, .. } in waiters.values_mut() {
            handoff.tokens.start = handoff.tokens.end;
        }
        entries.values_mut().for_each(|entry| entry.needs_check = true);
        if !entries.is_empty() {
            self.context.lease.renew_now();
        }
    }

    /// Applies a `message` of the session's channel: a ticket id, then a token, `gone`, `lost` or
    /// `look`.
    pub fn apply_message(&self, connection: &PrimaryConnection, message: &str) {
        let Some((id, event)) = message.split_once(' ') else { return };
        let Ok(id) = id.parse::<u64>() else { return };
        let entry = self.table.lock().entries.get(&id).map(|it| (it.ticket.clone(), it.phase));
        let Some((ticket, phase)) = entry else { return };
        let (token, is_final) =
            event.strip_suffix(" final").map_or((event, false), |it| (it, true));
        match (phase, event, token.parse().ok().map(|token| GrantMessage { token, is_final })) {
            (_, "gone", _) => {
                self.remove_ticket(&ticket);
                ticket.set_deletion_cause(DeletionCause::ForceRelease);
                ticket.mark_deleted();
            }
            (_, "lost", _) => self.mark_lost(&ticket),
            (Phase::Waiting, _, Some(grant)) => {
                self.apply_grant_message(connection, &ticket, grant)
            }
            (Phase::Enqueuing { .. }, _, early_grant @ Some(_)) => {
                self.table.lock().set_phase(id, Phase::Enqueuing { early_grant });
            }
            // The check is ordered after the enqueue, so its result applies in `Phase::Waiting`.
            (Phase::Enqueuing { .. } | Phase::Waiting, "look", _) => {
                self.submit_check(TicketCheck { ticket, tracks_key: true, round_errors: None });
            }
            _ => {}
        }
    }

    /// Polls each queue at its `next_poll_at`, when its blocker may have expired.
    pub async fn run_poll_timer(&self) {
        loop {
            let deadline = self.table.lock().next_poll_at;
            tokio::select! {
                () = self.poll_rescheduled.notified() => continue,
                () = sleep(deadline.unwrap_or_default() - BootInstant::now()), if deadline.is_some() => {}
            }
            let (now, mut due_queues) = (BootInstant::now(), Vec::new());
            {
                let mut table = self.table.lock();
                for (queue_id, waiters) in table.waiters.iter_mut() {
                    if waiters.next_poll_at <= now {
                        waiters.next_poll_at = now + waiters.poll_interval.max(MAX_POLL_INTERVAL);
                        due_queues.push(queue_id.clone());
                    }
                }
                let earliest = table.waiters.values().map(|waiters| waiters.next_poll_at).min();
                table.next_poll_at = earliest.map(|earliest| earliest.max(now + MIN_POLL_INTERVAL));
            }
            due_queues.iter().for_each(|queue_id| self.poll_queue(queue_id));
        }
    }
}

fn create_not_a_lock_error(key: &str, redis_type: &str) -> Error {
    Error::invalid_argument(format_args!(
        "the Redis key {key:?} holds a {redis_type} of application data, so it cannot be a lock; use another name, or namespace locks with an option such as prefix=lock:"
    ))
}
