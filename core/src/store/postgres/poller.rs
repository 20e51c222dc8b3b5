//! Polls for the changes that other clients make, and deletes expired rows.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::connection::Connection;
use super::layout::Array;
use super::lease::StoredLease;
use super::session::PostgresSession;
use crate::model::error::Result;

/// The intervals between deletions of expired leases, by a client that waits and by any other.
const WAITING_SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(3);
/// The bounds on the interval between polls without `LISTEN`.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(5);
pub(super) const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// With `LISTEN`, the poll only covers a sender that failed between its commit and its notification.
pub(super) const FALLBACK_POLL_INTERVAL: Duration = Duration::from_secs(3);
const MAX_POLL_SIZE: usize = 1024;

impl PostgresSession {
    /// Returns true if more rows may have expired.
    pub async fn delete_expired(&self, connection: &mut Connection) -> Result<bool> {
        let request = self.config.schema.build_notifying_call("delete_expired", &[])?;
        Ok(connection.send_request(&request).await?.first().is_some_and(|row| row.is_true(0)))
    }

    /// Checks notified tickets at once and every waiter periodically, and deletes expired rows.
    pub async fn run_poller(self: Arc<Self>) {
        let (mut swept_at, mut polled_at) = (Instant::now(), Instant::now());
        let (mut backoff, mut has_more_expired, mut was_quarantined) =
            (MIN_POLL_INTERVAL, false, false);
        loop {
            let (is_active, poll_interval, sweep_interval, ids) = {
                let state = &mut *self.state.lock();
                let is_quarantined = !state.get_remaining_quarantine().is_zero();
                let has_waiters = !state.tickets.waiters.is_empty();
                let needs_polling = !state.is_listening
                    || !state.is_reconciled
                    || is_quarantined
                    || was_quarantined;
                let poll_interval =
                    if has_waiters && needs_polling { backoff } else { FALLBACK_POLL_INTERVAL };
                let is_waiting = has_waiters || !state.observers.is_empty();
                let mut ids = std::mem::take(&mut state.notified_ids);
                if polled_at.elapsed() >= poll_interval {
                    match state.tickets.entries.len() {
                        // Holders too, in case a row was deleted by hand.
                        ..=MAX_POLL_SIZE => ids.extend(state.tickets.entries.keys()),
                        _ => ids.extend(&state.tickets.waiters),
                    }
                    (polled_at, was_quarantined) = (Instant::now(), is_quarantined);
                    backoff = MAX_POLL_INTERVAL.min(2 * backoff);
                    // Both use the ticket connection, so together they would delay a release twice.
                    if !is_waiting && swept_at.elapsed() > SWEEP_INTERVAL / 2 {
                        swept_at = polled_at - SWEEP_INTERVAL / 2;
                    }
                }
                was_quarantined |= is_quarantined;
                let sweep_interval =
                    if is_waiting { WAITING_SWEEP_INTERVAL } else { SWEEP_INTERVAL };
                (state.stored_lease.is_some(), poll_interval, sweep_interval, ids)
            };
            if !is_active {
                self.poll_requested.notified().await;
                continue;
            }
            let poll = async {
                for ids in ids.chunks(MAX_POLL_SIZE) {
                    self.check_tickets(ids).await?;
                }
                if has_more_expired || swept_at.elapsed() >= sweep_interval {
                    swept_at = Instant::now();
                    return self.delete_expired(&mut *self.ticket_connection.lock().await).await;
                }
                Ok(false)
            };
            let result = poll.await;
            has_more_expired = result == Ok(true);
            if let Err(error) = result {
                tracing::debug!(%error, "a poll failed; retrying after a backoff");
                sleep(MAX_POLL_INTERVAL).await;
            }
            let due_at = (swept_at + sweep_interval).min(polled_at + poll_interval);
            let delay = if has_more_expired { Duration::ZERO } else { due_at - Instant::now() };
            if timeout(delay, self.poll_requested.notified()).await.is_ok() {
                backoff = MIN_POLL_INTERVAL;
            }
        }
    }

    async fn check_tickets(&self, ids: &[u64]) -> Result<()> {
        let mut connection = self.ticket_connection.lock().await;
        let StoredLease { id, history_id, epoch, .. } =
            self.get_reconciled_lease(&mut connection).await?;
        let ids = Array::from_iter(ids.iter().copied());
        let request =
            self.config.schema.build_call("check_tickets", &[&id, &history_id, &epoch, &ids])?;
        let result = connection.send_request(&request).await;
        let mut state = self.state.lock();
        state.is_reconciled &= result.is_ok();
        for row in result? {
            let ticket_id = row.parse_column(0)?;
            if row.is_true(1) {
                state.record_grant(ticket_id);
            } else if let Some(entry) = state.tickets.entries.get(&ticket_id) {
                entry.ticket.mark_deleted();
            }
        }
        Ok(())
    }
}
