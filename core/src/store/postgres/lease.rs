//! Opens, reconciles, renews and revokes the lease's row.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use tokio::sync::{mpsc, oneshot};

use super::connection::Connection;
use super::error::{STALE_LEASE, TOO_MANY_CONNECTIONS, create_protocol_error, has_sqlstate};
use super::layout::SCHEMA_VERSION;
use super::session::{MAX_BATCH_SIZE, PostgresSession};
use super::tickets::{Action, Change};
use super::wire::{Request, Row};
use crate::model::error::{Error, Result};
use crate::net::endpoints::Endpoint;
use crate::os::clock::BootInstant;
use crate::store::DeletionCause;

/// An unused client then stops renewing and disconnects, so that a serverless database can sleep.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// `invalid_schema_name` and `undefined_function`.
const MISSING_SCHEMA: [&str; 2] = ["3F000", "42883"];

/// The lease's row, as of the latest reconciliation.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct StoredLease {
    pub id: u64,
    pub history_id: u64,
    pub epoch: u64,
    eviction_count: u64,
}

/// A request for the renewal connection. `None` disconnects it.
pub(super) type Renewal = Option<(Request, oneshot::Sender<Result<Vec<Row>>>)>;

impl PostgresSession {
    /// Returns the lease for a call on the query connection, and opens one if the client was idle.
    pub async fn get_lease(&self) -> Result<StoredLease> {
        let stored_lease = {
            let mut state = self.state.lock();
            state.last_used_at = BootInstant::now();
            state.stored_lease
        };
        match stored_lease {
            Some(stored_lease) => Ok(stored_lease),
            None => self.get_reconciled_lease(&mut *self.ticket_connection.lock().await).await,
        }
    }

    /// Reconciles, unless that has happened since `stale_lease` was current.
    pub async fn replace_lease(&self, stale_lease: StoredLease) -> Result<StoredLease> {
        let mut connection = self.ticket_connection.lock().await;
        {
            let mut state = self.state.lock();
            state.is_reconciled &= state.stored_lease != Some(stale_lease);
        }
        self.get_reconciled_lease(&mut connection).await
    }

    pub async fn get_reconciled_lease(&self, connection: &mut Connection) -> Result<StoredLease> {
        let stored_lease = {
            let state = self.state.lock();
            state.stored_lease.filter(|_| state.is_reconciled)
        };
        match stored_lease {
            Some(stored_lease) => Ok(stored_lease),
            None => self.reconcile_tickets(connection).await,
        }
    }

    /// Starts a new epoch, and makes the store and the session agree on the tickets. A failover can
    /// both lose tickets and restore withdrawn ones, so validity is extended only afterwards.
    async fn reconcile_tickets(&self, connection: &mut Connection) -> Result<StoredLease> {
        let epoch = self.state.lock().allocate_number();
        let sent_at = BootInstant::now();
        let rows = self.open_lease(connection, epoch).await?;
        let (header, rows) = rows.split_first().ok_or_else(|| create_protocol_error("no lease"))?;
        let stored_lease = StoredLease {
            id: header.parse_column(0)?,
            history_id: header.parse_column(1)?,
            eviction_count: header.parse_column(2)?,
            epoch,
        };
        // A negative age means that the server's clock has gone back.
        let quarantine_age = header.parse_column::<i64>(3).ok().map(|millis| millis.max(0) as u64);
        let quarantine_end = quarantine_age.map(|millis| {
            BootInstant::now()
                + self.config.quarantine.saturating_sub(Duration::from_millis(millis))
        });
        for withdrawals in self.compare_tickets(rows)?.chunks(MAX_BATCH_SIZE) {
            self.apply_changes(connection, stored_lease, withdrawals.iter().collect()).await?;
        }

        let mut state = self.state.lock();
        state.quarantine_end = quarantine_end.unwrap_or_default();
        state.is_reconciled = true;
        let was_idle = state.stored_lease.replace(stored_lease).is_none();
        let mut granted_ids = Vec::new();
        for (&id, entry) in state.tickets.entries.iter() {
            if entry.is_granted_in_store {
                granted_ids.push(id);
            } else if entry.ticket.is_granted() {
                entry.ticket.mark_deleted();
            }
        }
        granted_ids.into_iter().for_each(|id| state.record_grant(id));
        state.observers.values().for_each(|observer| observer.notify_one());
        drop(state);
        self.lease.extend_validity(sent_at, self.config.validity);
        self.poll_requested.notify_one();
        if was_idle && epoch > 1 {
            self.lease.renew_now();
        }
        Ok(stored_lease)
    }

    /// Updates the session's tickets from the lease's `rows`. Returns the withdrawals of the rows
    /// that have no live ticket.
    fn compare_tickets(&self, rows: &[Row]) -> Result<Vec<Change>> {
        let tickets = &mut self.state.lock().tickets;
        let (mut withdrawals, mut stored_ids) = (Vec::new(), HashSet::default());
        for row in rows {
            let (id, token) = (row.parse_column(0)?, row.parse_column(1)?);
            stored_ids.insert(id);
            let live_ticket = self.lease.find_ticket(id).filter(|ticket| !ticket.is_released());
            if let Some(ticket) =
                live_ticket.as_ref().filter(|_| !tickets.entries.contains_key(&id))
            {
                tickets.add_ticket(ticket, token, token);
            }
            if let Some(entry) = tickets.entries.get_mut(&id) {
                // Other clients' tickets may have been restored too, so no barrier holds.
                entry.barrier = u64::MAX;
                entry.is_granted_in_store = row.get_text(2) == Some("1");
                entry.is_withdrawn = live_ticket.is_none();
            }
            if live_ticket.is_none() {
                withdrawals.push(Change::new(Action::Withdraw, id, row.decode_hex(3)?));
            }
        }
        let is_lost = |id: &u64| !stored_ids.contains(id) && !tickets.entries[id].is_withdrawn;
        let lost_ids: Vec<_> = tickets.entries.keys().copied().filter(is_lost).collect();
        for id in lost_ids {
            tickets.entries[&id].ticket.mark_deleted();
            tickets.remove_ticket(id);
        }
        Ok(withdrawals)
    }

    async fn open_lease(&self, connection: &mut Connection, epoch: u64) -> Result<Vec<Row>> {
        let (schema, identity) = (&self.config.schema, self.lease.identity.to_json().into_bytes());
        let request = schema.build_call(
            "open_lease",
            &[&SCHEMA_VERSION, &self.lease.id, &epoch, &self.config.lease_ttl, &identity],
        )?;
        match connection.send_request(&request).await {
            Err(error) if has_sqlstate(&error, &MISSING_SCHEMA) => {
                // The script fails if a concurrent client has created the schema first.
                let creation = run_ddl(connection, &schema.format_script()).await;
                let result = connection.send_request(&request).await;
                result.map_err(|error| match creation {
                    Err(cause) if has_sqlstate(&error, &MISSING_SCHEMA) => {
                        let message = format!("cannot create Lockspan's schema: {cause}");
                        Error::new(cause.kind(), message).with_source(cause)
                    }
                    _ => error,
                })
            }
            result => result,
        }
    }

    pub async fn renew_lease(&self) -> Result<()> {
        let Some(stored_lease) = self.get_lease_unless_idle() else { return Ok(()) };
        let StoredLease { id, history_id, eviction_count, .. } = stored_lease;
        let request = (self.config.schema).build_call(
            "renew_lease",
            &[&id, &history_id, &eviction_count, &self.config.lease_ttl],
        )?;
        let (sent_at, (sender, receiver)) = (BootInstant::now(), oneshot::channel());
        let _ = self.renewals.send(Some((request, sender))).await;
        match receiver.await.map_err(|_| Error::closed())? {
            Ok(rows) if rows.first().is_some_and(|row| row.is_true(0)) => {
                self.lease.extend_validity(sent_at, self.config.validity);
                return Ok(());
            }
            Ok(_) => {}
            // The other connections may be waiting for a server that is gone.
            Err(error) if has_sqlstate(&error, &[STALE_LEASE]) => {
                if self.state.lock().stored_lease == Some(stored_lease) {
                    self.resets.send_replace(());
                }
                self.lease.renew_now();
            }
            // A reconciliation also renews, on a connection that may still be open.
            Err(error)
                if !error.is_retryable() || has_sqlstate(&error, &[TOO_MANY_CONNECTIONS]) => {}
            Err(error) => return Err(error),
        }
        self.replace_lease(stored_lease).await.map(drop)
    }

    fn get_lease_unless_idle(&self) -> Option<StoredLease> {
        let mut state = self.state.lock();
        if state.last_used_at.elapsed() > IDLE_TIMEOUT
            && state.observers.is_empty()
            && self.lease.is_idle()
        {
            state.stored_lease = None;
            state.is_reconciled = false;
            self.disconnect_idle_connections();
        }
        state.stored_lease
    }

    pub fn disconnect_idle_connections(&self) {
        let _ = self.renewals.try_send(None);
        for connection in
            [&self.ticket_connection, &self.query_connection, &self.listing_connection]
        {
            let _ = connection.try_lock().map(|mut connection| connection.disconnect());
        }
    }

    /// Sends renewals, and receives notifications between them. Any user of the database can send
    /// a notification, so one only causes a poll.
    pub async fn serve_renewal_connection(
        self: Arc<Self>,
        mut connection: Connection,
        mut renewals: mpsc::Receiver<Renewal>,
    ) {
        let mut endpoint = connection.get_endpoint();
        loop {
            tokio::select! {
                biased;
                renewal = renewals.recv() => match renewal.flatten() {
                    Some((request, sender)) => {
                        let renewal = self.send_renewal(&mut connection, &mut endpoint, &request);
                        let _ = sender.send(renewal.await);
                    }
                    None => connection.disconnect(),
                },
                payloads = connection.receive_notifications() => match payloads {
                    Some(payloads) => self.handle_notifications(payloads),
                    None => self.lease.renew_now(),
                },
            }
            self.set_listening(connection.is_listening());
        }
    }

    async fn send_renewal(
        &self,
        connection: &mut Connection,
        last_endpoint: &mut Option<Endpoint>,
        request: &Request,
    ) -> Result<Vec<Row>> {
        if connection.connect().await? {
            self.set_listening(false);
            // The other connections would wait out their longer timeout on a silent address.
            if std::mem::replace(last_endpoint, connection.get_endpoint()) != *last_endpoint {
                self.resets.send_replace(());
                connection.ignore_resets();
            }
        }
        connection.send_within(self.config.renewal_timeout, request).await
    }

    /// Notifications may have been missed at any change, so the poller and the observers read again.
    fn set_listening(&self, is_listening: bool) {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.is_listening, is_listening) != is_listening {
            state.notified_ids = state.tickets.waiters.iter().copied().collect();
            state.observers.values().for_each(|observer| observer.notify_one());
            self.poll_requested.notify_one();
        }
    }

    fn handle_notifications(&self, payloads: Vec<i64>) {
        let mut state = self.state.lock();
        for payload in payloads {
            let number = payload.unsigned_abs();
            if payload < 0 {
                state.observers.get(&number).inspect(|observer| observer.notify_one());
            } else {
                // A ticket that is already granted is notified only of its eviction.
                if let Some(entry) = state.tickets.entries.get(&number)
                    && entry.is_granted_in_store
                {
                    entry.ticket.set_deletion_cause(DeletionCause::ForceRelease);
                }
                // A ticket has no entry until its enqueue's reply arrives, on the other connection.
                // The poll waits for that reply, since it needs the same connection.
                state.notified_ids.push(number);
                self.poll_requested.notify_one();
            }
        }
    }

    pub async fn close_lease(&self) -> Result<()> {
        let Some(stored_lease) = self.state.lock().stored_lease.take() else { return Ok(()) };
        let request =
            self.config.schema.build_notifying_call("close_lease", &[&stored_lease.id])?;
        let mut connection = self.ticket_connection.lock().await;
        while connection.send_request(&request).await?.first().is_some_and(|row| row.is_true(0)) {}
        // Clients that are all short-lived would otherwise never delete expired rows.
        self.delete_expired(&mut connection).await.map(drop)
    }
}

/// Runs `script` in one transaction, while no other client of the database runs one.
pub(super) async fn run_ddl(connection: &mut Connection, script: &str) -> Result<()> {
    let script = format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 5000;
         SELECT pg_advisory_xact_lock(hashtext('lockspan_ddl'), 0);\n{script}\n;COMMIT"
    );
    connection.send_request(&Request::from_script(&script)?).await.map(drop)
}
