//! Prevents a request with an unknown outcome from creating a key after the cleanup of that key.
//!
//! Every creation and transfer is conditional on the version of the client's epoch key, so writing
//! that key invalidates all those in flight. The key does not exist until the first such write.

use std::sync::{Arc, OnceLock};

use etcd_client::{
    Compare, CompareOp, KeyValue, PutOptions, Txn, TxnOp, TxnOpResponse, TxnResponse,
};

use super::cluster::Cluster;
use super::error::{ErrorClass, RequestError};
use super::layout;
use super::lease::EtcdLease;
use crate::model::error::{ErrorKind, Result};
use crate::os::sync::Mutex;

pub(super) struct Epoch {
    cluster: Arc<Cluster>,
    client_id: u64,
    key: OnceLock<String>,
    versions: Mutex<EpochVersions>,
}

#[derive(Default)]
struct EpochVersions {
    current: i64,
    /// The highest version on which a request with an unknown outcome is conditional.
    unfenced: Option<i64>,
}

/// Marks `version` as unfenced when dropped, which also covers a cancelled request.
struct UnknownOutcomeGuard<'a> {
    versions: &'a Mutex<EpochVersions>,
    version: Option<i64>,
}

impl Drop for UnknownOutcomeGuard<'_> {
    fn drop(&mut self) {
        let mut versions = self.versions.lock();
        versions.unfenced = versions.unfenced.max(self.version);
    }
}

impl Epoch {
    pub fn new(cluster: Arc<Cluster>, client_id: u64) -> Self {
        Self { cluster, client_id, key: OnceLock::new(), versions: Mutex::default() }
    }

    pub fn key(&self) -> Option<&str> {
        self.key.get().map(String::as_str)
    }

    /// Chooses a key that starts with `prefix`, unless `self.key` is already set.
    pub async fn ensure_key(&self, prefix: &str) -> Result<()> {
        if self.key().is_none() {
            let key = self.check_write_permission(prefix).await?;
            self.key.get_or_init(|| key);
        }
        Ok(())
    }

    /// Returns the epoch key for `prefix`, if the user has write permission on that key. etcd
    /// checks permissions on both branches of a transaction, and `txn` always executes the empty
    /// branch.
    pub async fn check_write_permission(&self, prefix: &str) -> Result<String> {
        let key = layout::format_epoch_key(prefix, self.client_id);
        let txn = Txn::new()
            .when([Compare::version(&*key, CompareOp::Less, 0)])
            .and_then([TxnOp::delete(&*key, None)]);
        self.cluster.commit_txn(txn).await.map_err(|failure| failure.with_key_prefix(prefix))?;
        Ok(key)
    }

    /// Commits `operations` if `conditions` are true and the epoch has not advanced.
    pub async fn commit_in_epoch(
        &self,
        mut conditions: Vec<Compare>,
        operations: Vec<TxnOp>,
    ) -> Result<TxnResponse, RequestError> {
        let key = self.key().expect("ensure_key must precede commit_in_epoch");
        let version = self.versions.lock().current;
        // If the epoch is the only condition, a failure is rare enough for a separate read.
        let reads_epoch = !conditions.is_empty();
        conditions.push(Compare::version(key, CompareOp::Equal, version));
        let read = Vec::from_iter(reads_epoch.then(|| TxnOp::get(key, None)));
        let txn = Txn::new().when(conditions).and_then(operations).or_else(read);
        let mut guard = UnknownOutcomeGuard { versions: &self.versions, version: Some(version) };
        let result = self.cluster.commit_txn(txn).await;
        guard.version.take_if(|_| !result.as_ref().is_err_and(RequestError::may_apply_later));
        let response = result?;
        if !response.succeeded() {
            if reads_epoch {
                self.update_version(&response);
            } else {
                let txn = Txn::new().and_then([TxnOp::get(key, None)]);
                let result = self.cluster.commit_txn(txn).await;
                self.update_version(&result.map_err(RequestError::into_not_applied)?);
            }
            let (class, kind) = (ErrorClass::CompareFailed, ErrorKind::Unavailable);
            let message = format_args!(
                "the transaction at epoch version {version} conflicted with a concurrent write"
            );
            return Err(RequestError::new(class, kind, message));
        }
        Ok(response)
    }

    /// Advances the epoch if necessary. After `Ok`, no earlier creation with an unknown outcome can
    /// still be applied.
    pub async fn fence_requests(&self, lease: &EtcdLease) -> Result<()> {
        let Some(version) = self.versions.lock().unfenced else { return Ok(()) };
        self.advance_from(version, lease, lease.ensure_granted().await?).await.map(drop)
    }

    /// Advances the epoch, and attaches its key to `lease_id`.
    pub async fn transfer_key(&self, lease: &EtcdLease, lease_id: i64) -> Result<()> {
        loop {
            let version = self.versions.lock().current;
            if self.advance_from(version, lease, lease_id).await? {
                return Ok(());
            }
        }
    }

    /// Writes the epoch key and returns true, unless the epoch has already left `version`.
    async fn advance_from(&self, version: i64, lease: &EtcdLease, lease_id: i64) -> Result<bool> {
        let key = self.key().expect("ensure_key must precede advance_from");
        let options = PutOptions::new().with_lease(lease_id);
        let value = lease.handle.identity.to_json();
        let txn = Txn::new()
            .when([Compare::version(key, CompareOp::Equal, version)])
            .and_then([TxnOp::put(key, value, Some(options)), TxnOp::get(key, None)])
            .or_else([TxnOp::get(key, None)]);
        let response = self.cluster.commit_txn(txn).await.map_err(|it| lease.handle_error(it))?;
        self.update_version(&response);
        self.versions.lock().unfenced.take_if(|highest| *highest == version);
        Ok(response.succeeded())
    }

    /// The last operation in `response` must be a read of the epoch key.
    fn update_version(&self, response: &TxnResponse) {
        if let Some(TxnOpResponse::Get(range)) = response.op_responses().last() {
            self.versions.lock().current = range.kvs().first().map_or(0, KeyValue::version);
        }
    }
}
