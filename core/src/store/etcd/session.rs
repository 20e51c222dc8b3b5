//! The session traits, which delegate to the writer, the lease, the records and the queries.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::{BoxFuture, ready};

use super::cluster::{Cluster, MAX_RENEWAL_INTERVAL};
use super::config::EtcdConfig;
use super::epoch::Epoch;
use super::history::History;
use super::lease::EtcdLease;
use super::lease_transfer::transfer_keys;
use super::records::Records;
use super::state::SessionState;
use super::writer::Writer;
use super::{blockers, diagnose, history, inspect, observer, server_info, watcher};
use crate::model::error::{ErrorKind, Result};
use crate::model::report::{Finding, LockInfo, Participant, Record};
use crate::os::sync::Mutex;
use crate::store::{
    HolderCallback, Inspector, Lease, LockSession, Op, RecordLayout, RecordStore, SessionConfig,
    Ticket,
};

pub(super) struct EtcdSession {
    state: Arc<SessionState>,
    writer: Arc<Writer>,
    records: Records,
    /// True if the first connection was to a `grpc-proxy`.
    is_proxied: bool,
}

impl EtcdSession {
    pub async fn open(config: Arc<EtcdConfig>, lease: Arc<Lease>) -> Result<Self> {
        let cluster = Arc::new(Cluster::new(config, lease.spec()).await?);
        let connection = cluster.get_connection().await?;
        let state = Arc::new(SessionState {
            lease: EtcdLease::new(cluster.clone(), lease.clone()),
            epoch: Epoch::new(cluster.clone(), lease.id),
            history: History::default(),
            tickets: Mutex::default(),
            cluster,
        });
        // Queries must work on a full database, and a user may have permission for only some
        // names. After a `Limit` or `Denied` error here, the first acquire retries the failed step.
        let (grant_result, epoch_result, status_result, _) = tokio::join!(
            state.lease.ensure_granted(),
            state.epoch.ensure_key(&state.cluster.settings().prefix),
            server_info::query_status(&state.cluster, &connection),
            connection.detect_proxy(state.cluster.request_timeout)
        );
        grant_result.err().filter(|it| it.kind() != ErrorKind::Limit).map_or(Ok(()), Err)?;
        epoch_result.err().filter(|it| it.kind() != ErrorKind::Denied).map_or(Ok(()), Err)?;
        // Some versions restrict the status to the `root` role.
        let status = status_result.ok();
        lease.spawn(history::run_history_checks(state.clone(), status));
        let writer = Arc::new(Writer::new(state.clone()));
        lease.spawn(writer.clone().run_write_loop());
        lease.spawn(watcher::run_watcher(state.clone()));
        lease.spawn(blockers::run_blocker_tasks(state.clone()));
        Ok(Self {
            writer,
            records: Records::new(state.clone()),
            state,
            is_proxied: connection.is_known_proxy(),
        })
    }
}

#[async_trait]
impl LockSession for EtcdSession {
    fn get_config(&self) -> SessionConfig {
        // Through a proxy, a renewal proves up to one second less than the TTL.
        let ttl = self.state.lease.get_ttl();
        let proven_ttl = (ttl - Duration::from_secs(self.is_proxied.into())).max(ttl / 2);
        SessionConfig {
            max_batch_size: 1024,
            max_batches_in_flight: 1,
            renewal_interval: Some(MAX_RENEWAL_INTERVAL.min(proven_ttl / 3)),
            needs_holder_watch: true,
        }
    }

    /// Completes immediately, because the writer does the batching. A transaction creates one
    /// ticket per name, and contention on one name must not delay other names or releases.
    fn execute(self: Arc<Self>, batch: Vec<Op>) -> BoxFuture<'static, ()> {
        self.writer.submit_ops(batch);
        Box::pin(ready(()))
    }

    fn on_ticket_released(self: Arc<Self>, ticket: &Arc<Ticket>) {
        self.state.tickets.lock().release_locally(ticket.id);
    }

    async fn renew(&self) -> Result<()> {
        let state = &*self.state;
        let verify_keys = watcher::verify_unwatched_holders(state);
        let transfer_keys = |lease_id| transfer_keys(state, lease_id);
        state.lease.renew_grant(|| state.epoch.key(), verify_keys, transfer_keys).await
    }

    async fn close(&self) {
        self.state.lease.revoke_grant().await;
    }
}

#[async_trait]
impl RecordStore for EtcdSession {
    async fn create_record(
        &self,
        _: RecordLayout,
        key: &str,
        id: &str,
        ttl: Option<Duration>,
    ) -> Result<bool> {
        self.records.create_record(key, id, ttl).await
    }

    async fn read_record(&self, key: &str) -> Result<Option<Record>> {
        self.records.read_record(key).await
    }

    async fn remove_record(&self, _: RecordLayout, key: &str, id: &str) -> Result<bool> {
        self.records.remove_record(key, id).await
    }

    async fn set_record_ttl(&self, key: &str, id: &str, ttl: Duration) -> Result<bool> {
        self.records.set_record_ttl(key, id, ttl).await
    }

    async fn list_records(&self, prefix: &str) -> Result<Vec<Record>> {
        self.records.list_records(prefix).await
    }
}

#[async_trait]
impl Inspector for EtcdSession {
    async fn inspect(&self, key: &str, holders_only: bool) -> Result<LockInfo> {
        inspect::inspect_lock(&self.state, key, holders_only).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<LockInfo>> {
        inspect::list_locks(&self.state.cluster, prefix).await
    }

    async fn evict(&self, key: &str, holder: &Participant) -> Result<()> {
        inspect::evict_holder(&self.state.cluster, key, holder).await
    }

    async fn watch_holders(&self, key: &str, report: &HolderCallback<'_>) -> Result<Infallible> {
        observer::watch_holders(&self.state, key, report).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        diagnose::run_diagnostics(&self.state).await
    }
}
