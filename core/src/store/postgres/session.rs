//! One client's connections, and the state that they share.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use tokio::sync::{Mutex as AsyncMutex, Notify, mpsc, watch};
use tokio::time::sleep;

use super::config::Config;
use super::connection::Connection;
use super::handshake::Connector;
use super::lease::{Renewal, StoredLease};
use super::records::RecordCalls;
use super::ticket_table::OwnTickets;
use crate::model::error::{Error, Result};
use crate::os::clock::BootInstant;
use crate::os::sync::Mutex;
use crate::store::{Capabilities, Lease, LockSession, Op, Session, SessionConfig, Store, Ticket};

/// Each queue takes an entry in the server's lock table, which has 64 for each connection.
pub(super) const MAX_BATCH_SIZE: usize = 64;

pub(super) struct PostgresStore(pub Arc<Config>);

#[async_trait]
impl Store for PostgresStore {
    fn get_capabilities(&self) -> Capabilities {
        Capabilities { shared_record_prefix: Some(""), ..Capabilities::default() }
    }

    async fn open(&self, lease: Arc<Lease>) -> Result<Arc<dyn Session>> {
        let connector = Arc::new(Connector::new(self.0.clone()).await?);
        let resets = watch::Sender::new(());
        let create_connection = |channel| {
            Connection::new(connector.clone(), lease.metrics.clone(), resets.subscribe(), channel)
        };
        let mut renewal_connection = create_connection(Some(format!("lockspan_{}", lease.id)));
        let [mut ticket_connection, query_connection, listing_connection] =
            [None, None, None].map(create_connection);
        tokio::try_join!(ticket_connection.connect(), renewal_connection.connect())?;
        let (renewals, renewal_receiver) = mpsc::channel(1);
        let state = State { is_listening: renewal_connection.is_listening(), ..State::default() };
        let session = Arc::new_cyclic(|weak_self| PostgresSession {
            weak_self: weak_self.clone(),
            config: self.0.clone(),
            lease: lease.clone(),
            ticket_connection: ticket_connection.into(),
            query_connection: query_connection.into(),
            listing_connection: listing_connection.into(),
            record_calls: RecordCalls::default(),
            renewals,
            resets,
            poll_requested: Notify::new(),
            state: Mutex::new(state),
        });
        session.get_lease().await?;
        lease.spawn(session.clone().serve_renewal_connection(renewal_connection, renewal_receiver));
        lease.spawn(session.clone().run_poller());
        Ok(session)
    }
}

pub(super) struct PostgresSession {
    pub weak_self: std::sync::Weak<Self>,
    pub config: Arc<Config>,
    pub lease: Arc<Lease>,
    /// Its lock also serialises batches, polls and reconciliations.
    pub ticket_connection: AsyncMutex<Connection>,
    pub query_connection: AsyncMutex<Connection>,
    /// Separate, so that no claim waits for the pages of a listing.
    pub listing_connection: AsyncMutex<Connection>,
    pub record_calls: RecordCalls,
    pub renewals: mpsc::Sender<Renewal>,
    /// Makes every connection dial again.
    pub resets: watch::Sender<()>,
    pub poll_requested: Notify,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// `None` while the client is idle.
    pub stored_lease: Option<StoredLease>,
    /// True if `tickets` has exactly the lease's rows, and no earlier batch can still take effect.
    pub is_reconciled: bool,
    /// The source of epochs, and of the numbers of record writes and observers.
    last_number: u64,
    pub tickets: OwnTickets,
    pub quarantine_end: BootInstant,
    pub last_used_at: BootInstant,
    pub is_listening: bool,
    /// True if the last withdrawal woke another client, so that the next one probably will too.
    pub expects_notifications: bool,
    /// The ids of the tickets that notifications have named since the last poll.
    pub notified_ids: Vec<u64>,
    pub observers: HashMap<u64, Arc<Notify>>,
}

impl State {
    pub fn allocate_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn get_remaining_quarantine(&self) -> Duration {
        self.quarantine_end - BootInstant::now()
    }

    pub fn check_quarantine(&self) -> Result<()> {
        match self.get_remaining_quarantine() {
            Duration::ZERO => Ok(()),
            remaining => Err(Error::unavailable(format_args!(
                "PostgreSQL may have lost locks in a failover, so its quarantine allows no grant for another {remaining:.1?}"
            ))),
        }
    }

    pub fn can_grant(&self) -> bool {
        self.is_reconciled && self.get_remaining_quarantine().is_zero()
    }

    /// A grant that is withheld here is delivered by a later poll.
    pub fn record_grant(&mut self, id: u64) {
        if let Some(entry) = self.tickets.entries.get_mut(&id) {
            entry.is_granted_in_store = true;
        }
        if self.can_grant() {
            self.tickets.deliver_grant(id);
        }
    }
}

#[async_trait]
impl LockSession for PostgresSession {
    fn get_config(&self) -> SessionConfig {
        SessionConfig {
            max_batch_size: MAX_BATCH_SIZE,
            max_batches_in_flight: 1,
            renewal_interval: Some(self.config.validity / 3),
            needs_holder_watch: false,
        }
    }

    async fn wait_until_ready(&self) -> Result<()> {
        let (remaining, check) = {
            let state = self.state.lock();
            (state.get_remaining_quarantine(), state.check_quarantine())
        };
        if let Err(cause) = check {
            tracing::warn!(%cause, "waiting for the end of the quarantine");
            sleep(remaining).await;
        }
        Ok(())
    }

    fn execute(self: Arc<Self>, batch: Vec<Op>) -> BoxFuture<'static, ()> {
        Box::pin(async move { self.execute_batch(batch).await })
    }

    fn on_ticket_released(self: Arc<Self>, ticket: &Arc<Ticket>) {
        let mut state = self.state.lock();
        state.tickets.release_ticket(ticket.id);
        if state.can_grant() {
            state.tickets.hand_off(&**ticket);
        }
    }

    async fn renew(&self) -> Result<()> {
        self.renew_lease().await
    }

    async fn close(&self) {
        if let Err(error) = self.close_lease().await {
            tracing::debug!(%error, "could not revoke the lease; it will expire");
        }
        self.disconnect_idle_connections();
    }
}
