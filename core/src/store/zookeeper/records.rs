//! Claims and run-once records, as persistent nodes that expire by the leader's clock.
//!
//! A record has one child, whose name is its id. A multi that deletes both cannot delete a later
//! record of the same key. The child also protects the record from other users of the directory,
//! who can delete only childless nodes in it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::acl::extend_to_creators;
use super::client::{self as zk, Acl, CreateMode, MultiReadResult};
use super::connection::Connection;
use super::error::{ZkResult, map_error};
use super::layout::{PARENT_MARKER, escape_segment, get_node_name, unescape_path};
use super::read::read_nodes;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::identity::generate_random_id;
use crate::model::report::Record;
use crate::store::common::records::{build_record, is_expired, to_millis_ceil};

#[derive(Serialize, Deserialize)]
struct RecordData {
    #[serde(rename = "lockspan")]
    format_version: u32,
    id: String,
    /// Measured from the node's `ctime`.
    ttl_ms: Option<u64>,
}

enum RecordState {
    Live(Record),
    Expired {
        id: String,
    },
    Missing,
    /// The record's ACL denies this user access.
    Unreadable,
}

impl RecordState {
    /// `now_ms` is the leader's time.
    fn parse(path: &str, result: MultiReadResult, now_ms: i64) -> Result<Self> {
        let (data, stat) = match result {
            MultiReadResult::Data { data, stat } => (data, stat),
            MultiReadResult::Error { err: zk::Error::NoAuth } => return Ok(Self::Unreadable),
            MultiReadResult::Error { err } if err != zk::Error::NoNode => {
                return Err(map_error(err, path));
            }
            _ => return Ok(Self::Missing),
        };
        let RecordData { id, ttl_ms, .. } = serde_json::from_slice(&data).map_err(|error| {
            let message =
                format!("the data of {path:?} is not a Lockspan record; delete that node");
            Error::new(ErrorKind::Internal, message).with_source(error)
        })?;
        let age = Duration::from_millis((now_ms - stat.ctime).max(0) as u64);
        let key = unescape_path(get_node_name(path));
        let record = build_record(key, id, ttl_ms.map(Duration::from_millis), age);
        Ok(if is_expired(&record) { Self::Expired { id: record.id } } else { Self::Live(record) })
    }
}

#[derive(Clone)]
pub(super) struct RecordDirectory {
    connection: Arc<Connection>,
    path: String,
}

impl RecordDirectory {
    pub fn new(connection: Arc<Connection>) -> Self {
        Self { path: connection.layout.format_record_directory(), connection }
    }

    pub async fn read_record(&self, key: &str) -> Result<Option<Record>> {
        let path = self.format_record_path(key);
        // The server executes the read after the write, so both share one round trip.
        match tokio::try_join!(biased; self.count_call(), self.read_node(&path))? {
            (Some(stat), result) => self.resolve_record(&path, result, stat.mtime).await,
            (None, _) => Ok(None),
        }
    }

    async fn read_node(&self, path: &str) -> Result<MultiReadResult> {
        let result = read_nodes(&self.connection.client, &[path]).await?.pop();
        Ok(result.unwrap_or(MultiReadResult::Error { err: zk::Error::NoNode }))
    }

    /// Returns the record in `result` if it is live at `now_ms`, and deletes it if it has expired.
    async fn resolve_record(
        &self,
        path: &str,
        result: MultiReadResult,
        now_ms: i64,
    ) -> Result<Option<Record>> {
        match RecordState::parse(path, result, now_ms)? {
            RecordState::Live(record) => Ok(Some(record)),
            RecordState::Expired { id } => self.delete_nodes(path, &id).await.map(|_| None),
            RecordState::Unreadable => Err(map_error(zk::Error::NoAuth, path)),
            RecordState::Missing => Ok(None),
        }
    }

    pub async fn create_record(&self, key: &str, id: &str, ttl: Option<Duration>) -> Result<bool> {
        let data = RecordData { format_version: 1, id: id.into(), ttl_ms: ttl.map(to_millis_ceil) };
        let data = serde_json::json!(data).to_string();
        let path = self.format_record_path(key);
        let id_path = format!("{path}/{}", escape_segment(id));
        let options = CreateMode::Persistent.with_acl(&self.connection.layout.acl);
        loop {
            let mut multi = self.connection.client.new_multi_writer();
            for (path, data) in [(&path, data.as_bytes()), (&id_path, &[])] {
                multi.add_create(path, data, &options);
            }
            let (result, count_result) = tokio::join!(multi.commit(), self.count_call());
            let result = result.map_err(zk::Error::from);
            if !matches!(result, Err(zk::Error::NodeExists)) {
                self.connection.sweep_schedule.record_expiry(ttl);
            }
            match result {
                // The count only schedules sweeps here, so its failure does not change the result.
                Ok(_) => return Ok(true),
                Err(zk::Error::NodeExists) => {
                    let Some(stat) = count_result? else { continue };
                    let result = self.read_node(&path).await?;
                    if let Some(record) = self.resolve_record(&path, result, stat.mtime).await? {
                        return Ok(record.id == id);
                    }
                }
                Err(zk::Error::NoNode) => {
                    self.create_directory(&options).await.map_err(|error| self.map_error(error))?
                }
                Err(error) => return Err(self.map_error(error)),
            }
        }
    }

    pub async fn remove_record(&self, key: &str, id: &str) -> Result<bool> {
        let has_id = self.read_record(key).await?.is_some_and(|record| record.id == id);
        Ok(has_id && self.delete_nodes(&self.format_record_path(key), id).await?)
    }

    /// Returns the live records whose key starts with `prefix`, and deletes the expired records.
    pub async fn list_records(&self, prefix: &str) -> Result<Vec<Record>> {
        let Some(stat) = self.touch_directory().await? else { return Ok(Vec::new()) };
        let names = match self.connection.client.list_children(&self.path).await {
            Err(zk::Error::NoNode) => Vec::new(),
            result => result.map_err(|error| self.map_error(error))?,
        };
        let names = names.iter().filter(|name| unescape_path(name).starts_with(prefix));
        let paths: Vec<_> = names.map(|name| format!("{}/{name}", self.path)).collect();
        let (mut records, mut deletions) = (Vec::new(), Vec::new());
        for (path, result) in paths.iter().zip(read_nodes(&self.connection.client, &paths).await?) {
            match RecordState::parse(path, result, stat.mtime)? {
                RecordState::Live(record) => records.push(record),
                RecordState::Expired { id } => {
                    deletions.push(async move { self.delete_nodes(path, &id).await })
                }
                RecordState::Missing | RecordState::Unreadable => {}
            }
        }
        let page_size = self.connection.lease.get_sweep_page_size();
        let results: Vec<_> = stream::iter(deletions).buffer_unordered(page_size).collect().await;
        let mut errors = results.into_iter().filter_map(Result::err);
        // An expired record that this user cannot delete remains until its owner sweeps it.
        errors.find(|error| error.kind() != ErrorKind::Denied).map_or(Ok(records), Err)
    }

    fn format_record_path(&self, key: &str) -> String {
        format!("{}/{}", self.path, escape_segment(key))
    }

    /// Writes to the directory, so that its `mtime` is the leader's time and the next read is
    /// current. Returns `None` if the directory does not exist.
    async fn touch_directory(&self) -> Result<Option<zk::Stat>> {
        match self.connection.client.set_data(&self.path, PARENT_MARKER, None).await {
            Ok(stat) => {
                self.connection.parents.mark_used(&self.path.as_str().into());
                Ok(Some(stat))
            }
            Err(zk::Error::NoNode) => Ok(None),
            Err(error) => Err(self.map_error(error)),
        }
    }

    /// Calls `touch_directory`, and starts a sweep if one is due.
    async fn count_call(&self) -> Result<Option<zk::Stat>> {
        let Some(stat) = self.touch_directory().await? else { return Ok(None) };
        // A user can sweep only its own records, and other users' calls may get every version at
        // which a sweep is due. So a random count also triggers a sweep.
        let call_counts = [stat.version as u32, generate_random_id()? as u32];
        let Connection { sweep_schedule, lease, .. } = &*self.connection;
        if let Some(guard) = sweep_schedule.try_start_sweep(call_counts, stat.num_children as u32) {
            let directory = self.clone();
            lease.spawn_sweep(Box::pin(async move {
                let (_guard, schedule) = (guard, &directory.connection.sweep_schedule);
                let result = directory.list_records("").await;
                let records =
                    result.inspect_err(|_| schedule.record_expiry(Some(Duration::ZERO)))?;
                records.iter().for_each(|record| schedule.record_expiry(record.remaining));
                Ok(())
            }));
        }
        Ok(Some(stat))
    }

    /// Deletes the record at `path` if its id is `id`. Returns true if the record was deleted.
    async fn delete_nodes(&self, path: &str, id: &str) -> Result<bool> {
        let mut multi = self.connection.client.new_multi_writer();
        for path in [&format!("{path}/{}", escape_segment(id)), path] {
            multi.add_delete(path, None);
        }
        match multi.commit().await.map_err(zk::Error::from) {
            Ok(_) => Ok(true),
            Err(zk::Error::NoNode) => Ok(false),
            Err(error) => Err(self.map_error(error)),
        }
    }

    /// Creates the directory, or only the chroot if the chroot is also missing.
    async fn create_directory(&self, chroot_options: &zk::CreateOptions<'_>) -> ZkResult {
        let Connection { client, layout, .. } = &*self.connection;
        let create_container = async {
            let acl = self.read_shared_acl().await?;
            let options = CreateMode::Container.with_acl(&acl);
            client.create(&self.path, PARENT_MARKER, &options).await
        };
        match create_container.await {
            Ok(_) | Err(zk::Error::NodeExists) => Ok(()),
            Err(zk::Error::NoNode) => client.create_all(&layout.chroot, chroot_options).await,
            Err(error) => Err(error),
        }
    }

    /// Returns the layout's ACL, extended to the users that can create nodes in the chroot.
    async fn read_shared_acl(&self) -> ZkResult<Vec<Acl>> {
        let Connection { client, layout, .. } = &*self.connection;
        match client.get_acl(if layout.chroot.is_empty() { "/" } else { &layout.chroot }).await {
            Ok(chroot_acl) => Ok(extend_to_creators(&layout.acl, &chroot_acl)),
            Err(zk::Error::NoAuth) => Ok(layout.acl.clone()),
            Err(error) => Err(error),
        }
    }

    fn map_error(&self, error: zk::Error) -> Error {
        let path = &self.path;
        if error != zk::Error::NoAuth {
            return map_error(error, path);
        }
        let message = format!(
            "ZooKeeper denies access to {path:?}; check the user and password, or have an \
             administrator create that node if it is missing and run `setAcl {} ACL`, \
             where ACL grants each user the permissions cdrw",
            path.escape_debug()
        );
        Error::new(ErrorKind::Denied, message).with_source(error)
    }
}
