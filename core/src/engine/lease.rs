//! The lease of a client's tickets: its renewal, and the timer that expires them locally first.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Notify, SetOnce};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};

use super::scheduler::{Scheduler, WorkClass};
use super::ticket::Ticket;
use crate::config::Settings;
use crate::model::error::{Error, Result};
use crate::net::create_backoff;
use crate::os::clock::BootInstant;
use crate::os::sync::{Mutex, wait_for};
use crate::store::{self, LeaseHandle, LeaseSpec, Session, TicketHandle};

/// The interval between expiry checks. Timers pause during suspend, so one long sleep would be
/// late.
pub(super) const TICK_INTERVAL: Duration = Duration::from_millis(25);

pub(crate) struct Lease {
    spec: LeaseSpec,
    weak_self: Weak<Self>,
    pub(super) scheduler: Scheduler,
    last_ticket_id: AtomicU64,
    /// Every ticket that is in the store, or whose enqueue may still take effect.
    tickets: Mutex<BTreeMap<u64, Arc<Ticket>>>,
    ticket_removed: Notify,
    /// The end of the lease's local validity, as `BootInstant` nanoseconds.
    valid_until: AtomicU64,
    grace_period_nanos: AtomicU64,
    /// A lower bound on the expiry of every held ticket, as `BootInstant` nanoseconds.
    next_expiry_check: AtomicU64,
    /// The ids of the tickets that were granted or downgraded since the last tick.
    recent_grants: Mutex<Vec<u64>>,
    ticket_granted: Notify,
    /// A granted ticket waits for a renewal, because its remaining validity is too short.
    has_deferred_grant: AtomicBool,
    renewal_requested: Notify,
    is_draining: AtomicBool,
    ended: SetOnce<()>,
}

impl Deref for Lease {
    type Target = LeaseSpec;

    fn deref(&self) -> &LeaseSpec {
        &self.spec
    }
}

impl LeaseHandle for Lease {
    fn spec(&self) -> &LeaseSpec {
        &self.spec
    }

    fn extend_validity(&self, sent_at: BootInstant, ttl: Duration) {
        self.valid_until.fetch_max(self.compute_validity(sent_at, ttl).0, SeqCst);
        if self.has_deferred_grant.swap(false, SeqCst) {
            self.list_tickets().iter().for_each(|ticket| ticket.reevaluate_grant());
        }
    }

    fn make_permanent(&self) {
        self.valid_until.store(BootInstant::MAX.0, SeqCst);
    }

    fn end(&self, reason: &str) {
        if self.ended.set(()).is_ok() {
            tracing::debug!(reason, "lease ended");
            self.list_tickets().iter().for_each(|ticket| ticket.on_lease_ended(reason));
        }
    }

    fn has_ended(&self) -> bool {
        self.ended.initialized()
    }

    fn is_idle(&self) -> bool {
        self.tickets.lock().is_empty()
    }

    fn find_ticket(&self, id: u64) -> Option<Arc<store::Ticket>> {
        Some(self.find_own_ticket(id)?)
    }

    fn renew_now(&self) {
        self.renewal_requested.notify_one();
    }

    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) -> AbortHandle {
        let lease = self.weak_self.upgrade().expect("the caller holds a reference");
        tokio::spawn(async move { lease.supervise_task(task).await }).abort_handle()
    }

    fn spawn_sweep(&self, sweep: BoxFuture<'static, Result<()>>) {
        let lease = self.weak_self.upgrade().expect("the caller holds a reference");
        self.spawn_boxed(Box::pin(async move {
            if let Err(error) =
                lease.scheduler.run_call(WorkClass::Listing, 0, "", None, sweep).await
            {
                tracing::debug!(%error, "the sweep of expired records failed");
            }
        }));
    }

    fn get_sweep_page_size(&self) -> usize {
        self.scheduler.get_window_requests(0) / 2
    }
}

impl Lease {
    pub(super) fn new(spec: LeaseSpec, settings: Arc<Settings>) -> Arc<Self> {
        Arc::new_cyclic(|weak_self| Self {
            spec,
            weak_self: weak_self.clone(),
            scheduler: Scheduler::new(settings),
            last_ticket_id: AtomicU64::new(0),
            tickets: Mutex::default(),
            ticket_removed: Notify::new(),
            valid_until: AtomicU64::new(0),
            grace_period_nanos: AtomicU64::new(0),
            next_expiry_check: AtomicU64::new(BootInstant::MAX.0),
            recent_grants: Mutex::default(),
            ticket_granted: Notify::new(),
            has_deferred_grant: AtomicBool::new(false),
            renewal_requested: Notify::new(),
            is_draining: AtomicBool::new(false),
            ended: SetOnce::new(),
        })
    }

    /// Validity ends a tenth of `ttl` early. That grace period covers clock drift, and the time
    /// that a holder needs to stop.
    pub(super) fn compute_validity(&self, sent_at: BootInstant, ttl: Duration) -> BootInstant {
        let grace_period = ttl / 10;
        self.grace_period_nanos.store(grace_period.as_nanos() as u64, Relaxed);
        sent_at + (ttl - grace_period)
    }

    pub(super) fn grace_period(&self) -> Duration {
        Duration::from_nanos(self.grace_period_nanos.load(Relaxed))
    }

    pub(super) fn valid_until(&self) -> BootInstant {
        BootInstant(self.valid_until.load(SeqCst))
    }

    pub(super) fn allocate_ticket_id(&self) -> u64 {
        self.last_ticket_id.fetch_add(1, Relaxed) + 1
    }

    /// Returns false if the lease has ended.
    pub(super) fn register_ticket(&self, ticket: &Arc<Ticket>) -> bool {
        self.tickets.lock().insert(ticket.id, ticket.clone());
        !self.has_ended()
    }

    pub(super) fn unregister_ticket(&self, id: u64) {
        self.tickets.lock().remove(&id);
        self.ticket_removed.notify_waiters();
    }

    /// Returns the registered tickets, oldest first.
    pub(super) fn list_tickets(&self) -> Vec<Arc<Ticket>> {
        self.tickets.lock().values().cloned().collect()
    }

    fn find_own_ticket(&self, id: u64) -> Option<Arc<Ticket>> {
        self.tickets.lock().get(&id).cloned()
    }

    /// Fails every ticket that is not yet held with `Closed`, including tickets that are created
    /// later.
    pub(super) fn reject_new_tickets(&self) {
        self.is_draining.store(true, SeqCst);
        self.list_tickets().iter().for_each(|ticket| ticket.reject(Error::closed()));
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(SeqCst)
    }

    pub(super) fn record_grant(&self, ticket_id: u64) {
        self.recent_grants.lock().push(ticket_id);
        self.ticket_granted.notify_one();
    }

    pub(super) fn record_deferred_grant(&self) {
        if !self.has_deferred_grant.swap(true, SeqCst) {
            self.renew_now();
        }
    }

    pub(super) fn schedule_expiry_check(&self, deadline: BootInstant) {
        self.next_expiry_check.fetch_min(deadline.0, SeqCst);
    }

    pub(super) async fn wait_until_ended(&self) {
        self.ended.wait().await;
    }

    /// Waits until the store has confirmed every withdrawal that was started so far.
    pub(super) async fn flush_withdrawals(&self) {
        for ticket in self.list_tickets().iter().filter(|ticket| ticket.is_released()) {
            let is_removed = || self.find_own_ticket(ticket.id).is_none().then_some(());
            wait_for(&self.ticket_removed, is_removed).await;
        }
    }

    /// Sends the lease's operations and renewals to `session` until the lease ends.
    pub(super) async fn serve_session(self: &Arc<Self>, session: &Arc<dyn Session>) {
        let (lease, renewed_session) = (self.clone(), session.clone());
        self.spawn_boxed(Box::pin(async move {
            tokio::join!(
                lease.scheduler.run_retry_timer(),
                lease.run_renewals(&*renewed_session),
                lease.run_expiry_timer(renewed_session.get_config().needs_holder_watch)
            );
        }));
        self.supervise_task(self.scheduler.dispatch_work(session)).await;
        self.scheduler.close();
    }

    async fn supervise_task(&self, task: impl Future<Output = ()>) {
        tokio::select! {
            biased;
            _ = self.ended.wait() => {}
            result = AssertUnwindSafe(task).catch_unwind() => {
                if let Err(panic) = result {
                    let error = Error::from_panic(&*panic);
                    tracing::error!(%error, "a lease task panicked; ending the lease");
                    self.end(error.message());
                }
            }
        }
    }

    async fn run_renewals(&self, session: &dyn Session) {
        let Some(interval) = session.get_config().renewal_interval else { return };
        let mut delays = create_backoff();
        let mut due_at = Instant::now() + interval;
        loop {
            tokio::select! {
                biased;
                () = sleep_until(due_at) => {}
                () = self.renewal_requested.notified() => sleep(TICK_INTERVAL).await,
            }
            let started_at = Instant::now();
            match session.renew().await {
                Ok(()) => {
                    self.metrics.renewals.increment();
                    delays = create_backoff();
                    due_at = started_at + interval;
                }
                Err(error) => {
                    tracing::info!(%error, "lease renewal failed; retrying after a backoff");
                    self.metrics.renewal_failures.increment();
                    due_at = Instant::now() + delays.next().unwrap_or(interval).min(interval / 2);
                }
            }
        }
    }

    /// Expires tickets up to a tick before their validity ends. If `needs_holder_watch` is true,
    /// also requests a watch for each hold that outlasts a tick.
    async fn run_expiry_timer(&self, needs_holder_watch: bool) {
        loop {
            let granted_ids = std::mem::take(&mut *self.recent_grants.lock());
            if granted_ids.is_empty()
                && (self.is_idle() || self.next_expiry_check.load(SeqCst) == BootInstant::MAX.0)
            {
                self.ticket_granted.notified().await;
                continue;
            }
            sleep(TICK_INTERVAL).await;
            if needs_holder_watch {
                let tickets = granted_ids.into_iter().filter_map(|id| self.find_own_ticket(id));
                tickets.for_each(|ticket| ticket.request_watch());
            }
            let cutoff_time = BootInstant::now() + TICK_INTERVAL;
            if BootInstant(self.next_expiry_check.load(SeqCst)) <= cutoff_time {
                self.next_expiry_check.store(BootInstant::MAX.0, SeqCst);
                for ticket in self.list_tickets() {
                    self.schedule_expiry_check(ticket.expire_if_due(cutoff_time));
                }
            }
        }
    }
}
