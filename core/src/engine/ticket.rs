//! One position in one queue: its local validity, and the next operation to send for it.

use std::ops::Deref;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;

use super::fixed_ttl::FixedTtl;
use super::lease::{Lease, TICK_INTERVAL};
use super::loss_reason::{describe_deletion, describe_pause};
use super::scheduler::{Admission, FlowId, Outcome};
pub(super) use super::ticket_state::{EndReason, Phase};
use super::ticket_state::{StoreState, TicketState};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::mode::Mode;
use crate::model::request::{ExpiryPolicy, Request};
use crate::os::clock::BootInstant;
use crate::os::sync::{Mutex, wait_for};
use crate::store::{
    self, DeletionCause, Op, OpKind, RenewalAction, Reply, TicketHandle, TicketSpec,
};

pub(crate) struct Ticket {
    spec: TicketSpec,
    weak_self: Weak<Self>,
    pub(super) lease: Arc<Lease>,
    pub(super) flow_id: FlowId,
    state: Mutex<TicketState>,
    state_changed: Notify,
}

impl Deref for Ticket {
    type Target = TicketSpec;

    fn deref(&self) -> &TicketSpec {
        &self.spec
    }
}

impl TicketHandle for Ticket {
    fn spec(&self) -> &TicketSpec {
        &self.spec
    }

    fn lease(&self) -> &store::Lease {
        &*self.lease
    }

    fn grant(&self, token: u64) {
        self.update_state(|state| state.token = state.token.or(Some(token)));
    }

    fn extend_validity(&self, sent_at: BootInstant, ttl: Duration) {
        let valid_until = self.lease.compute_validity(sent_at, ttl);
        self.update_state(|state| {
            state.valid_until = state.valid_until.max(valid_until);
            self.end_if_ttl_elapsed(state);
            let Some(fixed_ttl) = &mut state.fixed_ttl else { return };
            if fixed_ttl.confirm_request(sent_at, state.token.is_some()) {
                state.needs_watch |= fixed_ttl.is_unconfirmed();
            } else {
                state.fixed_ttl = None;
            }
        });
    }

    fn set_validity(&self, sent_at: BootInstant, ttl: Duration) {
        self.state.lock().valid_until = self.lease.compute_validity(sent_at, ttl);
    }

    fn set_deletion_cause(&self, cause: DeletionCause) {
        self.state.lock().deletion_cause = cause;
    }

    fn mark_deleted(&self) {
        self.update_state(|state| self.mark_lost(state, describe_deletion(state.deletion_cause)));
    }

    fn mark_deleted_with_grace_period(&self) {
        self.update_state(|state| {
            let was_held = state.phase == Phase::Held;
            self.mark_lost(state, describe_deletion(state.deletion_cause));
            if was_held {
                let withdraw_after = self.delay_withdrawal(state, BootInstant::now());
                self.lease.schedule_expiry_check(withdraw_after);
            }
        });
    }

    fn reject(&self, error: Error) {
        self.update_state(|state| state.advance_to(Phase::Ended(EndReason::Rejected(error))));
    }

    fn set_location(&self, location: Arc<str>) {
        self.state.lock().location = Some(location);
    }

    fn is_released(&self) -> bool {
        self.state.lock().is_released()
    }

    fn is_granted(&self) -> bool {
        self.state.lock().token.is_some()
    }

    fn is_ownership_transferred(&self) -> bool {
        self.options.expiry() != ExpiryPolicy::Renewed && self.state.lock().is_ownership_transferred
    }

    fn get_renewal_action(&self) -> RenewalAction {
        let state = self.state.lock();
        let get_action = |ttl: &FixedTtl| ttl.get_renewal_action(state.token.is_some());
        state.fixed_ttl.as_deref().map_or(RenewalAction::Renew, get_action)
    }

    fn on_reply(&self, kind: OpKind, reply: Reply) {
        let admission = self.state.lock().admission.take();
        if let Some(admission) = admission {
            self.lease.scheduler.finish_request(admission, Outcome::from_reply(kind, &reply));
        }
        self.update_state(|state| {
            state.is_scheduled = false;
            state.last_error = None;
            match (kind, reply) {
                // The lease has ended. A retry in its scheduler would form a reference cycle.
                (_, Reply::Retry(_) | Reply::Rejected(_))
                    if state.store_state == StoreState::Removed => {}
                (OpKind::Enqueue, Reply::Rejected(error)) => {
                    state.advance_to(Phase::Ended(EndReason::Rejected(error)))
                }
                (_, Reply::Retry(error) | Reply::Rejected(error)) => {
                    tracing::debug!(lock = ?self.key, ?kind, %error, "a ticket operation failed; retrying after a backoff");
                    state.last_error = Some(error);
                    (state.outcome_unknown, state.is_scheduled) = (true, true);
                    self.lease.scheduler.push_after_backoff(self.to_arc(), state.get_work_class());
                }
                (OpKind::Withdraw, reply) => {
                    let was_deleted = matches!(reply, Reply::Absent) && !state.outcome_unknown;
                    // An earlier loss is the cause of the deletion, so its reason is kept.
                    let was_lost = matches!(state.phase, Phase::Ended(EndReason::Lost(_)));
                    if was_deleted && state.loss_unreported && !was_lost {
                        state.phase = self.create_lost_phase(describe_deletion(state.deletion_cause));
                    }
                    state.store_state = StoreState::Removed;
                }
                (_, Reply::Busy) => {
                    state.advance_to(Phase::Ended(EndReason::Busy));
                    if !state.outcome_unknown {
                        state.store_state = StoreState::Removed;
                    }
                }
                (_, Reply::Absent) => self.mark_lost(state, describe_deletion(state.deletion_cause)),
                (OpKind::Enqueue, Reply::Done) if !self.waits && state.token.is_none() => {
                    state.advance_to(Phase::Ended(EndReason::Busy))
                }
                (OpKind::Enqueue, Reply::Done) => state.advance_to(Phase::Waiting),
                (OpKind::Downgrade, Reply::Done) => {
                    state.is_downgraded = true;
                    self.lease.record_grant(self.id);
                }
                (OpKind::Watch, Reply::Done) => state.needs_watch = false,
            }
        });
    }
}

/// Calls from acquires and guards.
impl Ticket {
    pub(super) fn enqueue(
        lease: &Arc<Lease>,
        key: Arc<str>,
        request: &Request,
        waits: bool,
    ) -> Arc<Self> {
        let (id, options) = (lease.allocate_ticket_id(), request.options.clone());
        let fixed_ttl = match options.expiry() {
            ExpiryPolicy::Fixed(ttl) => Some(Box::new(FixedTtl::new(ttl))),
            ExpiryPolicy::Renewed | ExpiryPolicy::Transferable(_) => None,
        };
        let flow_id = FlowId::for_ticket(request, &key);
        lease.scheduler.increment_unsent_count();
        let ticket = Arc::new_cyclic(|weak_self| Self {
            spec: TicketSpec { id, key, mode: request.mode, waits, options },
            weak_self: weak_self.clone(),
            lease: lease.clone(),
            flow_id,
            state: Mutex::new(TicketState { fixed_ttl, ..TicketState::default() }),
            state_changed: Notify::new(),
        });
        if !lease.register_ticket(&ticket) {
            ticket.on_lease_ended("its lease has ended");
        } else if lease.is_draining() {
            ticket.reject(Error::closed());
        } else {
            ticket.update_state(|_| ());
        }
        ticket
    }

    /// Also ends a held ticket whose validity has expired, so `Held` is never stale.
    pub(super) fn get_phase(&self) -> Phase {
        let state = self.state.lock();
        if state.phase == Phase::Held && self.compute_hold_end(&state) <= BootInstant::now() {
            drop(state);
            self.expire_if_due(BootInstant::now());
            return self.state.lock().phase.clone();
        }
        state.phase.clone()
    }

    pub(super) async fn wait_for_phase(&self, is_match: impl Fn(&Phase) -> bool) -> Phase {
        wait_for(&self.state_changed, || Some(self.get_phase()).filter(&is_match)).await
    }

    /// Returns 0 before the grant.
    pub(super) fn get_token(&self) -> u64 {
        self.state.lock().token.unwrap_or_default()
    }

    pub(super) fn get_location(&self) -> Option<Arc<str>> {
        self.state.lock().location.clone()
    }

    pub(super) fn is_unsent(&self) -> bool {
        self.state.lock().store_state == StoreState::Unsent
    }

    pub(super) fn get_last_error(&self) -> Option<Error> {
        self.state.lock().last_error.clone()
    }

    pub(super) fn get_valid_until(&self) -> BootInstant {
        self.compute_hold_end(&self.state.lock())
    }

    /// Records that a guard for `request` now exists, which starts a fixed TTL.
    pub(super) fn on_guard_created(&self, request: &Request) {
        let mut state = self.state.lock();
        state.loss_unreported = true;
        if let Some(fixed_ttl) = &mut state.fixed_ttl {
            fixed_ttl.add_hold(request.options.expiry().get_ttl(), request.mode);
            self.lease.schedule_expiry_check(fixed_ttl.valid_until);
        }
    }

    /// Returns true if no loss had been reported, in which case a re-entry after a loss must fail.
    pub(super) fn mark_loss_reported(&self) -> bool {
        std::mem::take(&mut self.state.lock().loss_unreported)
    }

    pub(super) fn request_downgrade(&self) {
        self.update_state(|state| state.needs_downgrade = true);
    }

    /// Ends the ticket, with `reason`, unless it has already ended, and withdraws the ticket
    /// without a grace period.
    pub(super) fn end_with_reason(&self, reason: EndReason) {
        self.update_state(|state| {
            state.withdraw_after = None;
            if !matches!(state.phase, Phase::Ended(_)) {
                state.phase = Phase::Ended(reason);
            }
        });
    }

    pub(super) fn end_as_lost(&self, reason: &str) {
        self.end_with_reason(EndReason::Lost(self.create_loss_error(reason)));
    }

    /// Waits until the store has confirmed the requested withdrawal, downgrade or fixed TTL.
    pub(super) async fn wait_until_confirmed(&self) -> Result<()> {
        let check = || {
            let state = self.state.lock();
            let has_ttl_elapsed = state.fixed_ttl.as_deref().is_some_and(|ttl| ttl.has_elapsed);
            let is_hold_confirmed =
                state.needs_downgrade == state.is_downgraded && !state.has_unconfirmed_ttl();
            match (&state.phase, &state.last_error) {
                // The release preceded the expiry, and only the owner's remaining holds have
                // expired.
                (Phase::Ended(_), _) if has_ttl_elapsed => Some(Ok(())),
                (Phase::Ended(EndReason::Lost(error)), _) => Some(Err(error.clone())),
                (Phase::Held, _) if is_hold_confirmed => Some(Ok(())),
                _ if state.store_state == StoreState::Removed => Some(Ok(())),
                (_, Some(error)) if !error.is_retryable() => Some(Err(error.clone())),
                _ => None,
            }
        };
        wait_for(&self.state_changed, check).await
    }

    pub(super) fn create_loss_error(&self, reason: &str) -> Error {
        Error::new(ErrorKind::Lost, format_args!("the lock {:?} was lost: {reason}", self.key))
    }

    /// Returns true if the ticket is held, and [`reenter_hold`](Self::reenter_hold) would send no
    /// request.
    pub(super) fn can_reenter_locally(&self, request: &Request) -> bool {
        self.get_phase() == Phase::Held
            && self.has_token_for(request)
            && (!self.has_fixed_ttl() || self.state.lock().fixed_ttl.is_none())
    }

    pub(super) async fn reenter_hold(&self, request: &Request) -> Result<()> {
        if !self.has_token_for(request) {
            return Err(Error::invalid_argument(format_args!(
                "this owner holds {:?} as a plain lock, which has no Redisson fencing token; release the plain lock before acquiring the fenced lock",
                self.key
            )));
        }
        self.change_fixed_ttl(request.options.expiry().get_ttl(), request.mode).await;
        Ok(())
    }

    /// Resolves when the store has confirmed the change, or the hold has ended.
    pub(super) async fn change_fixed_ttl(&self, ttl: Option<Duration>, mode: Mode) {
        self.update_fixed_ttl(|fixed_ttl| fixed_ttl.apply_reentry(ttl, mode));
        let is_finished = || {
            let is_unconfirmed = self.state.lock().has_unconfirmed_ttl();
            (!is_unconfirmed || self.get_phase() != Phase::Held).then_some(())
        };
        wait_for(&self.state_changed, is_finished).await;
    }

    /// Returns true if the store has a new fixed TTL to confirm.
    pub(super) fn end_inner_hold(&self, mode: Mode) -> bool {
        self.has_fixed_ttl() && {
            let has_exclusive_hold = self.mode.is_exclusive() && !self.state.lock().needs_downgrade;
            self.update_fixed_ttl(|fixed_ttl| fixed_ttl.end_inner_hold(mode, has_exclusive_hold))
        }
    }

    /// Marks the ticket to stay in the store after its withdrawal. Returns false if the ticket is
    /// no longer held, and so may have been withdrawn.
    pub(super) fn transfer_ownership(&self) -> bool {
        let mut state = self.state.lock();
        state.is_ownership_transferred |= state.phase == Phase::Held;
        state.is_ownership_transferred
    }

    /// A hold with a fixed TTL outlives its client, unless it was released.
    pub(super) fn transfer_ownership_if_fixed_ttl(&self) {
        let mut state = self.state.lock();
        state.is_ownership_transferred |= state.has_holder() && state.get_running_ttl().is_some();
    }
}

/// Calls from the lease and from a closing client.
impl Ticket {
    pub(super) fn reevaluate_grant(&self) {
        self.update_state(|_| ());
    }

    pub(super) fn request_watch(&self) {
        self.update_state(|state| state.needs_watch = true);
    }

    /// Marks the ticket as lost if its validity ends by `cutoff_time`. Returns the time of its next
    /// check.
    pub(super) fn expire_if_due(&self, cutoff_time: BootInstant) -> BootInstant {
        self.update_state(|state| {
            let valid_until = self.compute_valid_until(state);
            self.end_if_ttl_elapsed(state);
            if state.phase == Phase::Held && valid_until <= cutoff_time {
                self.mark_lost(state, "its lease could not be renewed in time");
                self.delay_withdrawal(state, valid_until);
            }
            state.withdraw_after.take_if(|withdraw_after| *withdraw_after <= cutoff_time);
            match state.phase {
                Phase::Held => self.compute_hold_end(state),
                _ => state.withdraw_after.unwrap_or(BootInstant::MAX),
            }
        })
    }

    /// Returns true if a withdrawal now could release the lock while its holder still uses it.
    /// Returns false for a hold with a fixed TTL, which stays in the store after a close.
    pub(super) fn is_in_use(&self) -> bool {
        let state = self.state.lock();
        state.has_holder() && state.get_running_ttl().is_none()
    }

    pub(super) async fn wait_until_unused(&self) {
        wait_for(&self.state_changed, || (!self.is_in_use()).then_some(())).await;
    }

    /// Reports a held ticket lost, but keeps it in the store until
    /// [`end_with_reason`](Self::end_with_reason) is called.
    pub(super) fn report_lost(&self, reason: &str) {
        self.update_state(|state| {
            if state.phase == Phase::Held {
                state.phase = self.create_lost_phase(reason);
                state.withdraw_after = Some(BootInstant::MAX);
            }
        });
    }

    /// The store deletes the tickets of an ended lease by itself, so no withdrawal is sent.
    pub(super) fn on_lease_ended(&self, reason: &str) {
        self.update_state(|state| {
            self.mark_lost(state, reason);
            state.store_state = StoreState::Removed;
        });
    }

    /// Returns the operation that this scheduled ticket needs now, if any. Calls `admit` only if
    /// there is an operation.
    pub(super) fn take_op(
        self: Arc<Self>,
        admit: impl FnOnce() -> Option<Admission>,
    ) -> Option<Op> {
        let mut state = self.state.lock();
        let (kind, outcome_unknown) = (state.get_next_op(), state.outcome_unknown);
        state.is_scheduled = kind.is_some();
        state.admission = kind.and_then(|_| admit());
        if kind == Some(OpKind::Enqueue) && state.store_state == StoreState::Unsent {
            self.lease.scheduler.decrement_unsent_count();
            state.store_state = StoreState::Sent;
        }
        drop(state);
        Some(Op::new(kind?, self, outcome_unknown))
    }
}

impl Ticket {
    fn to_arc(&self) -> Arc<Self> {
        self.weak_self.upgrade().expect("the caller holds a reference")
    }

    /// Checks the immutable options, so that other tickets skip locking `state`.
    fn has_fixed_ttl(&self) -> bool {
        matches!(self.options.expiry(), ExpiryPolicy::Fixed(_))
    }

    fn has_token_for(&self, request: &Request) -> bool {
        !request.options.has_foreign_token() || self.options.has_foreign_token()
    }

    fn create_lost_phase(&self, reason: &str) -> Phase {
        Phase::Ended(EndReason::Lost(self.create_loss_error(reason)))
    }

    fn compute_valid_until(&self, state: &TicketState) -> BootInstant {
        state.valid_until.max(self.lease.valid_until())
    }

    fn compute_hold_end(&self, state: &TicketState) -> BootInstant {
        let valid_until = self.compute_valid_until(state);
        state.get_running_ttl().map_or(valid_until, |ttl| ttl.valid_until.min(valid_until))
    }

    /// Keeps the ticket in the store for the grace period after `lost_at`, and for the whole of a
    /// fixed TTL. Returns the time of the withdrawal.
    fn delay_withdrawal(&self, state: &mut TicketState, lost_at: BootInstant) -> BootInstant {
        let deleted_by = state.get_running_ttl().map(|ttl| ttl.deleted_by).unwrap_or_default();
        *state
            .withdraw_after
            .insert(deleted_by.max(lost_at + self.lease.grace_period() + TICK_INTERVAL))
    }

    fn mark_lost(&self, state: &mut TicketState, reason: &str) {
        self.end_if_ttl_elapsed(state);
        if state.phase == Phase::Held {
            let pause = describe_pause(self.compute_valid_until(state));
            let reason = pause.as_deref().unwrap_or(reason);
            tracing::warn!(name: "lock_lost", lock = ?self.key, reason, "lock lost");
            self.lease.metrics.losses.increment();
            self.lease.metrics.involuntary_losses.send_modify(|count| *count += 1);
            state.phase = self.create_lost_phase(reason);
        }
        state.advance_to(Phase::Ended(EndReason::Deleted));
    }

    /// This loss is expected, so it is not logged or counted, and the owner may acquire again
    /// immediately.
    fn end_if_ttl_elapsed(&self, state: &mut TicketState) {
        let Some(ttl) = state.fixed_ttl.as_mut().filter(|ttl| ttl.is_running) else { return };
        if state.phase == Phase::Held && ttl.valid_until <= BootInstant::now() {
            ttl.has_elapsed = true;
            state.withdraw_after = Some(ttl.deleted_by);
            state.loss_unreported = false;
            state.phase = self.create_lost_phase("its lease time expired");
        }
    }

    /// Returns true if the ticket is held and its fixed TTL is unconfirmed afterwards.
    fn update_fixed_ttl(&self, update: impl FnOnce(&mut FixedTtl)) -> bool {
        self.has_fixed_ttl()
            && self.update_state(|state| {
                self.end_if_ttl_elapsed(state);
                let is_held = state.phase == Phase::Held;
                let Some(ttl) = state.fixed_ttl.as_mut().filter(|_| is_held) else { return false };
                update(ttl);
                self.lease.schedule_expiry_check(ttl.valid_until);
                state.needs_watch |= ttl.is_unconfirmed();
                ttl.is_unconfirmed()
            })
    }

    /// Applies `change`, then schedules the next operation and notifies waiters.
    fn update_state<T>(&self, change: impl FnOnce(&mut TicketState) -> T) -> T {
        let mut state = self.state.lock();
        let was_released = state.is_released();
        let previous_store_state = state.store_state;
        let result = change(&mut state);
        self.hold_if_valid(&mut state);
        if !was_released && state.is_released() {
            match state.store_state {
                StoreState::Unsent => state.store_state = StoreState::Removed,
                StoreState::Sent => self.lease.scheduler.push_released(self.to_arc()),
                StoreState::Removed => {}
            }
        }
        if !state.is_scheduled && state.get_next_op().is_some() {
            state.is_scheduled = true;
            self.lease.scheduler.push_ticket(self.to_arc(), state.get_work_class());
        }
        if state.store_state == StoreState::Removed && previous_store_state != StoreState::Removed {
            if previous_store_state == StoreState::Unsent {
                self.lease.scheduler.decrement_unsent_count();
            }
            self.lease.unregister_ticket(self.id);
        }
        // While `phase` is `NotEnqueued`, no waiter's predicate can be true.
        let needs_notification = state.phase != Phase::NotEnqueued;
        drop(state);
        if needs_notification {
            self.state_changed.notify_waiters();
        }
        result
    }

    /// A grant that would expire within two ticks is deferred until the next renewal.
    fn hold_if_valid(&self, state: &mut TicketState) {
        if state.phase == Phase::Waiting && state.token.is_some() {
            let valid_until = self.compute_valid_until(state);
            if valid_until > BootInstant::now() + 2 * TICK_INTERVAL {
                state.phase = Phase::Held;
                self.lease.record_grant(self.id);
                self.lease.schedule_expiry_check(valid_until);
            } else {
                self.lease.record_deferred_grant();
            }
        }
    }
}
