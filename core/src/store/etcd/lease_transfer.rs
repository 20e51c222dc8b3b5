//! Transfers the session's keys to a new lease after a leader election.
//!
//! A leader that has stalled keeps the expiry times that it knew, and can revoke those leases when
//! it resumes, although the new leader has renewed them. A renewal in a later raft term therefore
//! extends no validity until every key is on a lease of that term. The former leader's expiry times
//! are no earlier than the validity that it had itself confirmed.

use futures_util::{StreamExt, stream};

use super::batch::{MAX_TRANSFERS_PER_TXN, Request, send_batch};
use super::error::{ErrorClass, RequestError};
use super::layout::ParsedKey;
use super::range::read_queue;
use super::state::SessionState;
use super::tickets::StoredKey;
use crate::model::error::Result;

const MAX_TXNS_IN_FLIGHT: usize = 8;

/// After `Ok`, every live ticket is on `lease_id`, which must be the session's current lease. A
/// failed transfer can be repeated, and then skips the keys that it has transferred.
pub(super) async fn transfer_keys(state: &SessionState, lease_id: i64) -> Result<()> {
    state.epoch.transfer_key(&state.lease, lease_id).await?;
    let keys = state.tickets.lock().list_keys_on_other_leases(lease_id);
    let transfers = (0..keys.len()).step_by(MAX_TRANSFERS_PER_TXN).map(|start_index| {
        let end_index = keys.len().min(start_index + MAX_TRANSFERS_PER_TXN);
        transfer_batch(state, &keys[start_index..end_index], lease_id)
    });
    let mut results = stream::iter(transfers).buffer_unordered(MAX_TXNS_IN_FLIGHT);
    while let Some(result) = results.next().await {
        result?;
    }
    Ok(())
}

async fn transfer_batch(state: &SessionState, keys: &[StoredKey], lease_id: i64) -> Result<()> {
    let requests: Vec<_> = keys.iter().map(|key| build_request(key, lease_id, true)).collect();
    let results = send_batch(state, &requests.iter().collect::<Vec<_>>()).await;
    for (key, result) in keys.iter().zip(results) {
        let result = match result.map(|response| response.was_found) {
            Ok(false) => transfer_between_reads(state, key, lease_id).await,
            result => result,
        };
        let is_transferred = match result {
            Ok(is_transferred) => is_transferred,
            Err(failure) if failure.class == ErrorClass::PermissionDenied => false,
            Err(failure) => return Err(state.lease.handle_error(failure)),
        };
        state.tickets.lock().record_transfer(key, is_transferred.then_some(lease_id));
    }
    Ok(())
}

fn build_request(stored: &StoredKey, lease_id: i64, checks_rwmutex: bool) -> Request {
    let (key, create_revision) = (stored.key.clone(), stored.create_revision);
    Request::Transfer { key, create_revision, lease_id, checks_rwmutex }
}

/// Go's `RWMutex` recipe ignores a key that was written after its own, so a ticket ahead of one is
/// not transferred. Only a read can tell its keys from the tickets of a name such as `NAME/write`.
async fn transfer_between_reads(
    state: &SessionState,
    key: &StoredKey,
    lease_id: i64,
) -> Result<bool, RequestError> {
    if has_later_rwmutex_key(state, key).await? {
        return Ok(false);
    }
    let results = send_batch(state, &[&build_request(key, lease_id, false)]).await;
    let response = results.into_iter().next().expect("each request has exactly one result")?;
    Ok(response.was_found && !has_later_rwmutex_key(state, key).await?)
}

async fn has_later_rwmutex_key(
    state: &SessionState,
    key: &StoredKey,
) -> Result<bool, RequestError> {
    let (queued_keys, _) = read_queue(&state.cluster, &key.queue_id).await?;
    let name = Some(key.queue_id.key.as_bytes());
    Ok(queued_keys.iter().any(|queued| {
        queued.create_revision() > key.create_revision
            && ParsedKey::parse(queued.key()).and_then(|it| it.get_rwmutex_name()) == name
    }))
}
