//! Grants, renews and revokes etcd leases.

use std::sync::Arc;
use std::time::Duration;

use etcd_client::{KvClient, LeaseClient, ResponseHeader};
use futures_util::TryFutureExt;
use futures_util::future::join_all;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::cluster::Cluster;
use super::connection::ClientResult;
use super::error::{ErrorClass, RequestError};
use crate::model::error::{Error, Result};
use crate::os::clock::BootInstant;
use crate::os::sync::Mutex;
use crate::store::Lease;

const LEASE_NOT_FOUND: &str = "its etcd lease has expired or was revoked";
const MIN_RENEWAL_TIMEOUT: Duration = Duration::from_millis(750);

#[derive(Clone, Copy)]
pub(super) struct LeaseGrant {
    pub id: i64,
    /// The granted TTL, which may exceed the requested TTL.
    pub ttl: Duration,
    /// The raft term in which the lease was granted.
    pub raft_term: u64,
}

/// etcd's lease TTLs are whole seconds.
pub(super) fn round_up_to_seconds(ttl: Duration) -> Duration {
    Duration::from_secs(ttl.as_secs() + u64::from(ttl.subsec_nanos() > 0))
}

/// etcd chooses the id. With a client-chosen id, a delayed request could recreate an expired lease
/// without its keys, and renewals would then extend the validity of deleted tickets.
pub(super) async fn grant_lease(cluster: &Cluster, ttl: Duration) -> Result<LeaseGrant> {
    let ttl_seconds = round_up_to_seconds(ttl).as_secs().cast_signed();
    let send_grant = |mut client: LeaseClient| async move { client.grant(ttl_seconds, None).await };
    let response = cluster.send_rpc(|it| send_grant(it.client.lease_client())).await?;
    Ok(LeaseGrant {
        id: response.id(),
        ttl: Duration::from_secs(response.ttl().max(1).cast_unsigned()),
        raft_term: response.header().map_or(0, ResponseHeader::raft_term),
    })
}

/// Revokes `lease_id`. A failure is only logged, because the lease expires after its TTL.
pub(super) async fn revoke_lease(cluster: &Cluster, lease_id: i64) {
    let send_revoke = |mut client: LeaseClient| async move { client.revoke(lease_id).await };
    if let Err(failure) = cluster.send_rpc(|it| send_revoke(it.client.lease_client())).await {
        tracing::debug!(error = %failure.error, lease_id, "cannot revoke an etcd lease");
    }
}

/// A member's statement that a lease has at least `remaining_seconds` left after `sent_at`.
struct Renewal {
    sent_at: BootInstant,
    remaining_seconds: i64,
}

/// Renews `lease_id` on a new stream, since a stream keeps its initial auth token. Returns `None` if
/// the outcome is unknown.
///
/// `etcd_client` discards the first response on a stream, so a second request is sent, and awaited
/// for `second_response_timeout`. `grpc-proxy` delays that response by a third of the TTL, and may
/// answer with the response to an older request. Without a timeout, or after it, the remaining TTL
/// is read instead; etcd rounds it down to whole seconds.
async fn send_keep_alive(
    mut client: LeaseClient,
    lease_id: i64,
    second_response_timeout: Option<Duration>,
) -> ClientResult<Option<Renewal>> {
    let (mut requests, mut responses) = client.keep_alive(lease_id).await?;
    if let Some(duration) = second_response_timeout {
        let sent_at = BootInstant::now();
        requests.keep_alive().await?;
        if let Ok(result) = timeout(duration, responses.message()).await {
            return Ok(
                result?.map(|response| Renewal { sent_at, remaining_seconds: response.ttl() })
            );
        }
    }
    drop((requests, responses));
    let sent_at = BootInstant::now();
    let response = client.time_to_live(lease_id, None).await?;
    Ok(is_conclusive_ttl(response.ttl(), response.granted_ttl())
        .then(|| Renewal { sent_at, remaining_seconds: response.ttl() }))
}

/// Returns true if `remaining_seconds` proves either the validity or the expiry of a lease.
///
/// A value of 0 may be a fraction of a second. A value above `granted_seconds` results from a leader
/// change: a new leader adds time that the next keep-alive removes, and before 3.4.32 and 3.5.14 a
/// member that tracks no expiry reports 292 years.
fn is_conclusive_ttl(remaining_seconds: i64, granted_seconds: i64) -> bool {
    remaining_seconds != 0 && remaining_seconds <= granted_seconds
}

/// The etcd lease of all the session's tickets, which is replaced in each raft term.
pub(super) struct EtcdLease {
    cluster: Arc<Cluster>,
    pub handle: Arc<Lease>,
    /// The id in the names of the session's keys, on whichever lease they are.
    first_id: OnceCell<i64>,
    grants: Mutex<Grants>,
}

#[derive(Default)]
struct Grants {
    /// Its `raft_term` is one that had begun before the grant was requested.
    current: Option<LeaseGrant>,
    /// The earlier leases that may still have keys.
    replaced_ids: Vec<i64>,
}

impl EtcdLease {
    pub fn new(cluster: Arc<Cluster>, handle: Arc<Lease>) -> Self {
        Self { cluster, handle, first_id: OnceCell::new(), grants: Mutex::default() }
    }

    /// Returns the id of the first lease and that of the current one, or `None` until one is granted.
    pub fn get_ids(&self) -> Option<(i64, i64)> {
        Some((*self.first_id.get()?, self.grants.lock().current?.id))
    }

    pub fn get_ttl(&self) -> Duration {
        let grant = self.grants.lock().current;
        grant.map_or(round_up_to_seconds(self.cluster.settings().lease), |it| it.ttl)
    }

    /// Returns the id of the current lease, and requests the first one if there is none.
    pub async fn ensure_granted(&self) -> Result<i64> {
        let request_grant = || async {
            // If the term is unknown, the first renewal replaces the lease.
            let connection = self.cluster.get_connection().await?;
            let raft_term = connection.initial_raft_term.get().copied().unwrap_or(0);
            let sent_at = BootInstant::now();
            let grant = self.replace_grant(raft_term).await?;
            self.handle.extend_validity(sent_at, grant.ttl);
            Ok::<_, Error>(grant.id)
        };
        let first_id = *self.first_id.get_or_try_init(request_grant).await?;
        Ok(self.grants.lock().current.map_or(first_id, |grant| grant.id))
    }

    /// `raft_term` must have been read before this call. The term of the grant's response may have
    /// begun after a previous leader applied the grant.
    async fn replace_grant(&self, raft_term: u64) -> Result<LeaseGrant> {
        let grant = grant_lease(&self.cluster, self.cluster.settings().lease).await?;
        let grant = LeaseGrant { raft_term, ..grant };
        let Grants { current, replaced_ids } = &mut *self.grants.lock();
        replaced_ids.extend(current.replace(grant).map(|replaced| replaced.id));
        Ok(grant)
    }

    pub async fn revoke_grant(&self) {
        let lease_ids = {
            let Grants { current, replaced_ids } = &*self.grants.lock();
            Vec::from_iter(current.iter().map(|grant| grant.id).chain(replaced_ids.clone()))
        };
        join_all(lease_ids.into_iter().map(|id| revoke_lease(&self.cluster, id))).await;
    }

    /// Converts the `failure` of a request that used this lease. Ends the lease on `LeaseNotFound`.
    pub fn handle_error(&self, failure: RequestError) -> Error {
        if failure.class == ErrorClass::LeaseNotFound {
            self.handle.end(LEASE_NOT_FOUND);
        }
        failure.error
    }

    /// A keep-alive bypasses raft, so a former leader can still acknowledge the request. It extends
    /// the validity only if a later linearizable read of the epoch key returns the raft term of the
    /// grant. `verify_keys` runs concurrently with that read, and must succeed too.
    ///
    /// In a later term the lease is replaced, and `transfer_keys` must succeed for its id.
    pub async fn renew_grant<'a, F: Future<Output = Result<()>>>(
        &self,
        get_epoch_key: impl Fn() -> Option<&'a str>,
        verify_keys: impl Future<Output = Result<()>>,
        transfer_keys: impl FnOnce(i64) -> F,
    ) -> Result<()> {
        let Some(mut grant) = self.grants.lock().current else { return Ok(()) };
        let LeaseGrant { id, ttl, .. } = grant;
        let request_timeout = (ttl / 4).max(MIN_RENEWAL_TIMEOUT).min(self.cluster.request_timeout);
        let connection = self.cluster.get_connection().await?;
        let is_proxy = connection.detect_proxy(request_timeout).await?;
        let second_response_timeout = (!is_proxy).then_some(request_timeout * 3 / 4);
        let renewal = connection
            .send_rpc(request_timeout, |it| {
                send_keep_alive(it.client.lease_client(), id, second_response_timeout)
            })
            .await
            .map_err(|failure| self.handle_error(failure))?;
        let create_error =
            |reason| Error::unavailable(format_args!("cannot renew etcd lease {id:x}: {reason}"));
        let Renewal { sent_at, remaining_seconds } =
            renewal.ok_or_else(|| create_error("the keep-alive was not confirmed"))?;
        if remaining_seconds <= 0 {
            self.handle.end(LEASE_NOT_FOUND);
            return Err(create_error("the lease has expired or was revoked"));
        }

        // No ticket exists until the epoch key is chosen.
        let Some(key) = get_epoch_key() else { return Ok(()) };
        let read_key = |mut client: KvClient| async move { client.get(key, None).await };
        let read = connection.send_rpc(request_timeout, |it| read_key(it.kv_client()));
        let (read_response, ()) = tokio::try_join!(read.map_err(Error::from), verify_keys)?;
        // The safety margin is a fraction of the whole TTL, so the start is moved back instead.
        let remaining = Duration::from_secs(remaining_seconds.cast_unsigned());
        let elapsed_nanos = ttl.saturating_sub(remaining).as_nanos() as u64;
        let mut validity =
            (BootInstant(sent_at.0.saturating_sub(elapsed_nanos)), ttl.max(remaining));

        let raft_term = read_response.header().map_or(0, ResponseHeader::raft_term);
        if raft_term != grant.raft_term {
            let sent_at = BootInstant::now();
            grant = self.replace_grant(raft_term).await?;
            validity = (sent_at, grant.ttl);
        }
        if !self.grants.lock().replaced_ids.is_empty() {
            transfer_keys(grant.id).await?;
            self.grants.lock().replaced_ids.clear();
        }
        self.handle.extend_validity(validity.0, validity.1);
        Ok(())
    }
}

#[test]
fn a_remaining_ttl_above_the_granted_ttl_is_inconclusive() {
    for remaining_seconds in [0, 11, 9_223_372_036] {
        assert!(!is_conclusive_ttl(remaining_seconds, 10), "{remaining_seconds}");
    }
    assert!(is_conclusive_ttl(10, 10));
    // etcd's response for a lease that does not exist.
    assert!(is_conclusive_ttl(-1, 0));
}
