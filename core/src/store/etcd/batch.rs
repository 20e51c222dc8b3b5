//! Sends many requests in one transaction, such that no request fails because of another.

use std::sync::Arc;

use etcd_client::{
    Compare, CompareOp, GetOptions, GetResponse, PutOptions, ResponseHeader, Txn, TxnOp,
    TxnOpResponse, TxnResponse,
};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::error::{ErrorClass, RequestError};
use super::layout::list_rwmutex_prefixes;
use super::predecessors::select_newest_keys;
use super::state::SessionState;

/// The default of `--max-txn-ops`, minus one for a nested transaction. If the server's limit is
/// lower, [`send_batch`] splits the batch.
pub(super) const MAX_TXN_OPERATIONS: usize = 127;
/// The two further conditions of a nested transaction count towards the same limit.
pub(super) const MAX_TRANSFERS_PER_TXN: usize = MAX_TXN_OPERATIONS - 2;
/// The number of keys that an acquire reads. Only a watched queue is read in full.
const MAX_PREVIEW_KEYS: i64 = 32;
/// Any key of the queue blocks an exclusive ticket, so this only allows for obsolete and nested keys.
const MAX_EXCLUSIVE_PREVIEW_KEYS: i64 = 4;

/// The part of a queue that a transaction reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PreviewKind {
    /// Up to [`MAX_PREVIEW_KEYS`] keys, with their values.
    Tickets,
    /// Up to [`MAX_EXCLUSIVE_PREVIEW_KEYS`] keys, without values.
    Keys,
    /// The key with the highest create revision. etcd loads the whole prefix to find it.
    NewestKey,
}

impl PreviewKind {
    fn build_read(self, prefix: &str) -> TxnOp {
        let options = match self {
            Self::Tickets => GetOptions::new().with_limit(MAX_PREVIEW_KEYS),
            Self::Keys => GetOptions::new().with_limit(MAX_EXCLUSIVE_PREVIEW_KEYS).with_keys_only(),
            Self::NewestKey => select_newest_keys(1).with_keys_only(),
        };
        TxnOp::get(prefix, Some(options.with_prefix()))
    }
}

pub(super) enum Request {
    /// Reads the keys under the prefix in `preview`, then creates a ticket. In this order the range of a
    /// free lock is empty, so etcd does not read its database.
    Create {
        key: Arc<str>,
        value: Vec<u8>,
        lease_id: i64,
        preview: Option<(PreviewKind, String)>,
        /// If this prefix has a key, the whole transaction fails with `CompareFailed`. The put is
        /// not nested, because older servers exempt a nested put from permissions and the quota.
        empty_prefix: Option<String>,
    },
    /// Sets a ticket's value, if its key still has `create_revision`.
    Update {
        key: Arc<str>,
        create_revision: i64,
        value: Vec<u8>,
    },
    /// Attaches a ticket to `lease_id`, if its key still has `create_revision`.
    Transfer {
        key: Arc<str>,
        create_revision: i64,
        lease_id: i64,
        /// If true, the request also has no effect if a prefix of Go's `RWMutex` has a later key.
        checks_rwmutex: bool,
    },
    Delete(Arc<str>),
    /// Reads up to [`MAX_PREVIEW_KEYS`] keys under a prefix.
    Preview(String),
    Get(Arc<[u8]>),
}

pub(super) struct Response {
    pub revision: i64,
    /// False if an `Update`, a `Transfer` or a `Delete` found no key.
    pub was_found: bool,
    pub range: Option<GetResponse>,
}

pub(super) type RequestResult = Result<Response, RequestError>;

impl Request {
    pub fn count_operations(&self) -> usize {
        1 + usize::from(matches!(self, Self::Create { preview: Some(_), .. }))
    }

    fn has_put(&self) -> bool {
        matches!(self, Self::Create { .. } | Self::Update { .. } | Self::Transfer { .. })
    }

    fn build_condition(&self) -> Option<Compare> {
        let Self::Create { empty_prefix: Some(prefix), .. } = self else { return None };
        Some(Compare::create_revision(&**prefix, CompareOp::Equal, 0).with_prefix())
    }

    fn append_operations(&self, operations: &mut Vec<TxnOp>) {
        match self {
            Self::Create { key, value, lease_id, preview, .. } => {
                operations.extend(preview.as_ref().map(|(kind, prefix)| kind.build_read(prefix)));
                let options = PutOptions::new().with_lease(*lease_id);
                operations.push(TxnOp::put(key.as_bytes(), value.as_slice(), Some(options)));
            }
            Self::Update { key, create_revision, value } => {
                let (key, options) = (key.as_bytes(), PutOptions::new().with_ignore_lease());
                let txn = Txn::new()
                    .when([Compare::create_revision(key, CompareOp::Equal, *create_revision)])
                    .and_then([TxnOp::put(key, value.as_slice(), Some(options))]);
                operations.push(TxnOp::txn(txn));
            }
            Self::Transfer { key, create_revision, lease_id, checks_rwmutex } => {
                let key = key.as_bytes();
                let is_earlier = |prefix| {
                    Compare::create_revision(prefix, CompareOp::Less, *create_revision)
                        .with_prefix()
                };
                let prefixes = list_rwmutex_prefixes(key).filter(|_| *checks_rwmutex);
                let mut conditions = Vec::from_iter(prefixes.map(is_earlier));
                conditions.push(Compare::create_revision(key, CompareOp::Equal, *create_revision));
                let options = PutOptions::new().with_ignore_value().with_lease(*lease_id);
                let txn =
                    Txn::new().when(conditions).and_then([TxnOp::put(key, [], Some(options))]);
                operations.push(TxnOp::txn(txn));
            }
            Self::Delete(key) => operations.push(TxnOp::delete(key.as_bytes(), None)),
            Self::Preview(prefix) => operations.push(PreviewKind::Tickets.build_read(prefix)),
            Self::Get(key) => operations.push(TxnOp::get(key.to_vec(), None)),
        }
    }
}

/// Returns one result for each of `requests`, in order.
pub(super) fn send_batch<'a>(
    state: &'a SessionState,
    requests: &'a [&'a Request],
) -> BoxFuture<'a, Vec<RequestResult>> {
    async move {
        let failure = match commit_requests(state, requests).await {
            Ok(response) => return split_response(requests, &response),
            Err(failure) => failure,
        };
        match failure.class {
            ErrorClass::PermissionDenied | ErrorClass::RequestTooLarge if requests.len() > 1 => {
                let (first_half, second_half) = requests.split_at(requests.len() / 2);
                let mut results = send_batch(state, first_half).await;
                results.extend(send_batch(state, second_half).await);
                results
            }
            ErrorClass::NoSpace => resend_without_puts(state, requests, failure).await,
            _ => requests.iter().map(|_| Err(failure.clone())).collect(),
        }
    }
    .boxed()
}

async fn commit_requests(
    state: &SessionState,
    requests: &[&Request],
) -> Result<TxnResponse, RequestError> {
    let mut operations = Vec::new();
    requests.iter().for_each(|request| request.append_operations(&mut operations));
    // A delayed transfer would attach its key to a lease that is no longer renewed.
    if requests.iter().any(|it| matches!(it, Request::Create { .. } | Request::Transfer { .. })) {
        let conditions = requests.iter().filter_map(|request| request.build_condition()).collect();
        state.epoch.commit_in_epoch(conditions, operations).await
    } else {
        state.cluster.commit_txn(Txn::new().and_then(operations)).await
    }
}

/// A full database still accepts deletions, but only in a transaction with no put.
async fn resend_without_puts(
    state: &SessionState,
    requests: &[&Request],
    no_space_error: RequestError,
) -> Vec<RequestResult> {
    let remaining: Vec<_> = requests.iter().copied().filter(|it| !it.has_put()).collect();
    let should_resend = !remaining.is_empty() && remaining.len() < requests.len();
    let mut results =
        if should_resend { send_batch(state, &remaining).await } else { Vec::new() }.into_iter();
    let take_result = |request: &&Request| {
        match (!request.has_put()).then(|| results.next()).flatten() {
            // The rejected transaction may have deleted the key, so its absence is not a loss.
            Some(result) => result.map(|response| Response { was_found: true, ..response }),
            None => Err(no_space_error.clone()),
        }
    };
    requests.iter().map(take_result).collect()
}

fn split_response(requests: &[&Request], txn_response: &TxnResponse) -> Vec<RequestResult> {
    let revision = txn_response.header().map_or(0, ResponseHeader::revision);
    let mut op_responses = txn_response.op_responses().into_iter();
    let take_response = |request: &&Request| {
        let op_response = op_responses.next();
        op_responses.by_ref().take(request.count_operations() - 1).for_each(drop);
        let (was_found, range) = match op_response {
            Some(TxnOpResponse::Get(range)) => (true, Some(range)),
            Some(TxnOpResponse::Delete(deletion)) => (deletion.deleted() > 0, None),
            Some(TxnOpResponse::Txn(nested)) => (nested.succeeded(), None),
            Some(TxnOpResponse::Put(_)) | None => (true, None),
        };
        Ok(Response { revision, was_found, range })
    };
    requests.iter().map(take_response).collect()
}
