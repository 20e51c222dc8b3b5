//! The traits that a store implements, and the handles through which it reports to the engine.
//!
//! Names, owners, deadlines, cancellation, retries and the lease clock belong to the engine. Every
//! method and future here runs on the I/O runtime, and must not block it.

use std::convert::Infallible;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::task::AbortHandle;

use crate::config::Host;
use crate::model::error::{Error, Result};
use crate::model::identity::Identity;
use crate::model::mode::Mode;
use crate::model::report::{Finding, LockInfo, Participant, Record};
use crate::model::request::TicketOptions;
use crate::model::stats::Metrics;
use crate::os::clock::BootInstant;

/// A store's configuration. A forked child keeps using it, so it holds no mutex, socket or task.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    fn get_capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Returns the key of `name`. Names with equal keys are one lock, and multi-locks are acquired
    /// in key order.
    fn format_key(&self, prefix: &str, name: &str) -> String {
        [prefix, name].concat()
    }

    /// Makes one attempt to connect and start `lease`. The engine bounds it by `connect_timeout`,
    /// and retries with a new lease after `Unavailable`. Any other error is returned to the caller.
    async fn open(&self, lease: Arc<Lease>) -> Result<Arc<dyn Session>>;

    /// Replaces the URL's hosts for later connections.
    fn set_hosts(&self, _hosts: Vec<Host>) {}
}

/// The optional features of a store.
#[derive(Clone, Copy, Default)]
pub(crate) struct Capabilities {
    /// True if the store implements every `ExpiryPolicy`, and foreign tokens.
    pub has_expiry_policies: bool,
    /// The key prefix that other libraries use in [`RecordLayout::Shared`], if they have a default.
    pub shared_record_prefix: Option<&'static str>,
}

/// The lifetime of one lease in a store. A session reconnects while the lease may be valid, and
/// calls [`LeaseHandle::end`] once the lease has expired; the engine then opens a new session.
///
/// The engine retries a record or query call that returns `Unavailable`, and may drop its future.
pub(crate) trait Session: LockSession + RecordStore + Inspector {}

impl<T: LockSession + RecordStore + Inspector> Session for T {}

/// How the engine batches operations for a session, and renews its lease.
#[derive(Clone, Copy)]
pub(crate) struct SessionConfig {
    pub max_batch_size: usize,
    pub max_batches_in_flight: usize,
    /// `None` if the lease needs no renewal.
    pub renewal_interval: Option<Duration>,
    /// The session expects [`OpKind::Watch`].
    pub needs_holder_watch: bool,
}

/// The ticket operations and lease renewal of a session.
#[async_trait]
pub(crate) trait LockSession: Send + Sync {
    /// Returns the batch and renewal settings. The engine calls this once, after `open`.
    fn get_config(&self) -> SessionConfig;

    /// Returns false if operations cross no network, so that the scheduler need not bound them.
    fn is_remote(&self) -> bool {
        true
    }

    /// Identifies the server of `key`, if servers fail independently. The scheduler keeps separate
    /// queues and a separate window for each partition.
    fn get_partition_id(&self, _key: &str) -> u16 {
        0
    }

    /// Resolves once the store can grant. `connect` waits for this future even after
    /// `connect_timeout`.
    async fn wait_until_ready(&self) -> Result<()> {
        Ok(())
    }

    /// Sends `batch`, and calls each operation's [`Op::reply`] as soon as its result is known.
    ///
    /// Batches arrive in order, and a ticket has at most one operation in flight. An enqueue must
    /// not be busy because of a ticket whose withdrawal preceded it, and no operation may fail
    /// because of another. The future counts as in flight until it ends, and the session must time
    /// it out. An operation uses a share of the scheduler's window until its reply, so the reply to
    /// an enqueue must not wait for the grant.
    fn execute(self: Arc<Self>, batch: Vec<Op>) -> BoxFuture<'static, ()>;

    /// Called when `ticket` is released or cancelled, before its `Withdraw` is sent and regardless
    /// of `max_batches_in_flight`. The session may grant its own tickets that follow `ticket`
    /// immediately.
    fn on_ticket_released(self: Arc<Self>, _ticket: &Arc<Ticket>) {}

    /// Releases the permit `id` at `key`, whose ownership a ticket transferred to its caller.
    /// Returns false if no such permit is held.
    async fn release_permit(&self, _key: &str, _id: &str) -> Result<bool> {
        Err(Error::invalid_argument("this store has no transferable permits"))
    }

    /// Renews the lease once, and reports the new validity to the lease or to each ticket. The call
    /// must time out well within the lease; a failure is retried after a backoff.
    async fn renew(&self) -> Result<()> {
        Ok(())
    }

    /// Revokes the lease. The lease has already ended, so its spawned tasks have stopped.
    async fn close(&self);
}

/// Where a record is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RecordLayout {
    /// In Lockspan's own format, independent of the lock of the same key.
    Own,
    /// In the format that other libraries use for an expiring lock at the key. A store without such
    /// a format uses `Own`.
    Shared,
}

/// Values with an id and a TTL by the store's clock, which outlive the lease.
#[async_trait]
pub(crate) trait RecordStore: Send + Sync {
    /// Stores a record unless a live record is at `key`. Returns true if the record there has `id`.
    async fn create_record(
        &self,
        layout: RecordLayout,
        key: &str,
        id: &str,
        ttl: Option<Duration>,
    ) -> Result<bool>;

    async fn read_record(&self, key: &str) -> Result<Option<Record>>;

    /// Removes the record at `key` if it has `id`. Returns true if the record was removed.
    async fn remove_record(&self, layout: RecordLayout, key: &str, id: &str) -> Result<bool>;

    /// Makes the [`Shared`](RecordLayout::Shared) record at `key` expire `ttl` from now,
    /// atomically, if it has `id`. Returns true if the TTL was set.
    async fn set_record_ttl(&self, key: &str, id: &str, ttl: Duration) -> Result<bool>;

    async fn list_records(&self, prefix: &str) -> Result<Vec<Record>>;
}

/// Receives the holders of a lock.
pub(crate) type HolderCallback<'a> = dyn Fn(&[Participant]) + Send + Sync + 'a;

/// Queries and administration. Names in reports are keys; the API strips the prefix.
#[async_trait]
pub(crate) trait Inspector: Send + Sync {
    /// Returns the holders and waiters of the lock and the semaphore at `key`. If `holders_only`,
    /// waiters may be omitted.
    async fn inspect(&self, key: &str, holders_only: bool) -> Result<LockInfo>;

    /// Calls `report` with the holders of the lock at `key`: once the watch is set, and after each
    /// change, including an expiry. The watch holds no ticket, and the server wakes it. A report
    /// may be a duplicate or stale.
    ///
    /// The engine makes one call for each key, repeats it after `Unavailable`, and drops the future
    /// when the last observer or the lease ends.
    async fn watch_holders(&self, _key: &str, _report: &HolderCallback<'_>) -> Result<Infallible> {
        Err(Error::invalid_argument("this store cannot observe an election"))
    }

    /// Returns every lock in use whose key starts with `prefix`, read in pages.
    async fn list(&self, prefix: &str) -> Result<Vec<LockInfo>>;

    /// Removes a `holder` that `inspect` returned, if it still exists, and notifies its client
    /// immediately. `holder` is never foreign.
    async fn evict(&self, key: &str, holder: &Participant) -> Result<()>;

    /// Returns the server settings that weaken a guarantee.
    async fn diagnose(&self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }
}

/// The immutable part of a lease.
pub(crate) struct LeaseSpec {
    /// Random, positive and below 2^63.
    pub id: u64,
    pub identity: Identity,
    pub metrics: Arc<Metrics>,
}

/// The store's interface to a lease, which dereferences to its [`LeaseSpec`].
pub(crate) type Lease = dyn LeaseHandle;

pub(crate) trait LeaseHandle: Send + Sync {
    fn spec(&self) -> &LeaseSpec;

    /// Reports that the store keeps all the lease's tickets for `ttl` after `sent_at`.
    fn extend_validity(&self, sent_at: BootInstant, ttl: Duration);

    /// Reports that the store keeps the tickets for as long as this process lives.
    fn make_permanent(&self);

    /// Reports that the store has deleted the lease's tickets, or will. Holders lose their locks
    /// with this `reason`, and waiters enqueue again on a new lease.
    fn end(&self, reason: &str);

    fn has_ended(&self) -> bool;

    /// Returns true if the lease has no ticket in the store and no pending enqueue.
    fn is_idle(&self) -> bool;

    fn find_ticket(&self, id: u64) -> Option<Arc<Ticket>>;

    /// Starts the next renewal early, as after a reconnect.
    fn renew_now(&self);

    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) -> AbortHandle;

    /// Runs `sweep` once the scheduler admits it, with the priority of a listing. Its error is only
    /// logged.
    fn spawn_sweep(&self, sweep: BoxFuture<'static, Result<()>>);

    /// Returns the number of items that background cleanup may have in flight. It follows the
    /// scheduler's window, so that cleanup does not delay releases on a slow link.
    fn get_sweep_page_size(&self) -> usize;
}

impl Lease {
    /// Runs `task` until it or the lease ends. A panic in it ends the lease.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        self.spawn_boxed(Box::pin(task))
    }
}

impl Deref for Lease {
    type Target = LeaseSpec;

    fn deref(&self) -> &LeaseSpec {
        self.spec()
    }
}

/// The immutable part of a ticket. Re-entry and downgrade do not change it.
pub(crate) struct TicketSpec {
    /// Increases within the lease, and is never reused.
    pub id: u64,
    pub key: Arc<str>,
    pub mode: Mode,
    /// False for a try, to which the store may reply [`Reply::Busy`].
    pub waits: bool,
    pub options: TicketOptions,
}

/// The store's interface to a ticket, which dereferences to its [`TicketSpec`].
pub(crate) type Ticket = dyn TicketHandle;

/// Every report is idempotent, and may come after the ticket has ended.
pub(crate) trait TicketHandle: Send + Sync {
    fn spec(&self) -> &TicketSpec;

    fn lease(&self) -> &Lease;

    /// Reports that the grant policy allows this ticket. The ticket becomes held once its lease is
    /// also valid.
    fn grant(&self, token: u64);

    /// Reports that the store keeps this ticket for `ttl` after `sent_at`, regardless of the
    /// lease's validity.
    fn extend_validity(&self, sent_at: BootInstant, ttl: Duration);

    /// Like `extend_validity`, but may also shorten the validity. Precedes a grant that depends on
    /// another ticket's entry in the store.
    fn set_validity(&self, sent_at: BootInstant, ttl: Duration);

    /// Records the cause for a following `mark_deleted` or [`Reply::Absent`].
    fn set_deletion_cause(&self, cause: DeletionCause);

    /// Reports that the ticket is no longer in the store. A holder loses its lock, and a waiter
    /// enqueues again. A `Withdraw` still follows, so that the session can drop its entry.
    fn mark_deleted(&self);

    /// Like `mark_deleted`, for a store that blocks other grants of the key until the withdrawal.
    /// Unless the holder releases first, the withdrawal follows after the lease's grace period.
    fn mark_deleted_with_grace_period(&self);

    /// Fails the acquire with `error`, unless the ticket is already held.
    fn reject(&self, error: Error);

    /// Records where the store keeps the ticket, for `Guard::location`.
    fn set_location(&self, location: Arc<str>);

    /// Returns true once the ticket is released, cancelled or lost, and may be withdrawn.
    fn is_released(&self) -> bool;

    /// Returns true if the store has granted the ticket, even if the grant is not yet valid.
    fn is_granted(&self) -> bool;

    /// Returns true if the ticket must stay in the store after its `Withdraw`.
    fn is_ownership_transferred(&self) -> bool;

    fn get_renewal_action(&self) -> RenewalAction;

    /// Handles the `reply` to an operation of `kind`. Only [`Op`] calls this method.
    fn on_reply(&self, kind: OpKind, reply: Reply);
}

impl Ticket {
    /// Returns the identity to store with this ticket: the lease's, and the owner's held locks.
    pub fn get_identity(&self) -> Identity {
        let held_locks = self.options.get_held_locks().cloned();
        Identity { held_locks, ..self.lease().identity.with_value(self.options.value()) }
    }
}

impl Deref for Ticket {
    type Target = TicketSpec;

    fn deref(&self) -> &TicketSpec {
        self.spec()
    }
}

/// Why a ticket is no longer in the store.
#[derive(Clone, Copy, Default)]
pub(crate) enum DeletionCause {
    #[default]
    Unknown,
    /// A client called [`Inspector::evict`].
    ForceRelease,
    /// The key that contained the ticket was overwritten, deleted, evicted or lost.
    KeyLost,
    KeyLostOrForceRelease,
    /// The ticket could not be attached to the lease that replaced its own.
    TransferFailed,
}

/// The change that the next renewal makes to a ticket's expiry.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RenewalAction {
    /// Extend the expiry by the lease duration.
    Renew,
    /// If the ticket is granted, set its expiry to this TTL.
    Start(Duration),
    /// Verify that the ticket exists, without changing its expiry.
    Verify,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OpKind {
    /// Appends the ticket to its queue. If the ticket is granted immediately, the store calls
    /// [`TicketHandle::grant`] before it replies; otherwise later.
    Enqueue,
    /// Converts a held exclusive ticket to a read ticket, in the same position.
    Downgrade,
    /// Removes the ticket from the store and the session. The ticket may never have reached the
    /// store, and an enqueue with an unknown outcome must not take effect afterwards.
    Withdraw,
    /// From now on, the store calls [`TicketHandle::mark_deleted`] as soon as the ticket is
    /// removed. `Watch` is sent one timer tick after a grant or downgrade, so that short holds
    /// avoid its cost.
    Watch,
}

#[derive(Clone, Debug)]
pub(crate) enum Reply {
    Done,
    /// A try found the lock held, and left nothing in the store or the session. (After `Done`
    /// without a grant, the engine withdraws a try itself.)
    Busy,
    /// The ticket is not in the store.
    Absent,
    /// The outcome is unknown, or the store cannot serve now. The ticket's next operation follows a
    /// backoff, with [`Op::outcome_unknown`] set. A deadline reports this error.
    Retry(Error),
    /// A permanent error. An `Enqueue` fails its acquire, and a withdrawal follows. Any other
    /// operation reports the error and is still retried.
    Rejected(Error),
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        if error.is_retryable() { Self::Retry(error) } else { Self::Rejected(error) }
    }
}

/// One request for a ticket. Dropping an `Op` without a reply counts as [`Reply::Retry`].
pub(crate) struct Op {
    pub kind: OpKind,
    pub ticket: Arc<Ticket>,
    /// An earlier operation on this ticket may have taken effect, or still may.
    pub outcome_unknown: bool,
    has_replied: bool,
    #[cfg(test)]
    pub drops_reply: bool,
}

impl Op {
    pub fn new(kind: OpKind, ticket: Arc<Ticket>, outcome_unknown: bool) -> Self {
        Self {
            kind,
            ticket,
            outcome_unknown,
            has_replied: false,
            #[cfg(test)]
            drops_reply: false,
        }
    }

    pub fn reply(mut self, reply: Reply) {
        #[cfg(test)]
        if self.drops_reply {
            return;
        }
        self.has_replied = true;
        self.ticket.on_reply(self.kind, reply);
    }
}

impl Drop for Op {
    fn drop(&mut self) {
        if !self.has_replied {
            let error = Error::unavailable("the store sent no response to the request");
            self.ticket.on_reply(self.kind, Reply::Retry(error));
        }
    }
}
