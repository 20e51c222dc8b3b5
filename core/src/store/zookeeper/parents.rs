//! Deletes idle parent directories, because the server reaps only 167 empty containers a second.
//!
//! A delete can compare only a version, which an application's new node at the same path may
//! share. So a directory is first pinned with an ephemeral child, then read, and then deleted in
//! one transaction with that child: the transaction succeeds only on the node that was read.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;

use super::client::{self as zk, Acl, CreateMode, MultiReadResult, MultiWriteError, MultiWriter};
use super::error::{ZkResult, map_error};
use super::layout::{PARENT_MARKER, PIN_PREFIX, RECORD_DIRECTORY, get_node_name, get_parent_path};
use super::read::{list_directories, read_nodes};
use crate::model::error::Result;
use crate::os::clock::BootInstant;
use crate::os::sync::{Mutex, shrink_if_sparse};
use crate::store::Lease;

const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_PATHS_PER_MULTI: usize = 64;
/// Pins count towards the size of the transaction that ends the session.
const MAX_PINNED_BYTES: usize = 24_000;
/// A delete fails, and is retried, if another client's pin is created or deleted concurrently.
const MAX_DELETE_ROUNDS: usize = 8;

pub(super) struct ParentCleaner {
    last_used: Mutex<HashMap<Arc<str>, BootInstant>>,
    /// Sorts after every ticket name, so that Curator's locks never wait for the pin.
    pin_name: String,
    /// The directories in which this session's pin may exist.
    pinned_paths: Mutex<BTreeSet<String>>,
}

impl ParentCleaner {
    pub fn new(lease_id: u64) -> Self {
        let (last_used, pinned_paths) = Default::default();
        Self { last_used, pin_name: format!("{PIN_PREFIX}{lease_id:016x}"), pinned_paths }
    }

    /// Returns true if `path` was already in recent use, in which case the node probably exists.
    pub fn mark_used(&self, path: &Arc<str>) -> bool {
        self.last_used.lock().insert(path.clone(), BootInstant::now()).is_some()
    }

    pub async fn run_cleanup(&self, client: &zk::Client, lease: &Lease) {
        loop {
            tokio::time::sleep(IDLE_TIMEOUT / 2).await;
            self.delete_idle_parents(client, lease, IDLE_TIMEOUT).await;
        }
    }

    /// Deletes the empty directories, created by any Lockspan client, that this session has not
    /// used for `min_idle_time`, and then their empty ancestors. After a failure, the server's
    /// container reaper deletes the directories.
    pub async fn delete_idle_parents(
        &self,
        client: &zk::Client,
        lease: &Lease,
        min_idle_time: Duration,
    ) {
        let idle_paths: Vec<(Arc<str>, BootInstant)> = self
            .last_used
            .lock()
            .iter()
            .filter(|(_, used_at)| used_at.elapsed() >= min_idle_time)
            .map(|(path, &used_at)| (path.clone(), used_at))
            .collect();
        let mut candidates: Vec<_> = idle_paths.iter().map(|(path, _)| path.to_string()).collect();
        if self.remove_pins(client).await.is_err() {
            return;
        }
        while !candidates.is_empty() {
            let mut deleted_paths = Vec::new();
            while !candidates.is_empty() {
                let page_start = candidates.len().saturating_sub(lease.get_sweep_page_size());
                let page = candidates.split_off(page_start);
                let Ok(paths) = self.delete_empty_directories(client, page).await else { return };
                deleted_paths.extend(paths);
            }
            let parent_paths = deleted_paths
                .iter()
                .map(|path| get_parent_path(path))
                .filter(|path| !path.is_empty());
            candidates =
                parent_paths.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect();
        }
        // Entries are removed last, so that a `close` that interrupts this call retries the
        // deletions.
        let mut last_used = self.last_used.lock();
        for (path, used_at) in idle_paths {
            // A directory that was used during this call may have become empty after it was read.
            if last_used.get(&path) == Some(&used_at) {
                last_used.remove(&path);
            }
        }
        shrink_if_sparse(&mut last_used);
    }

    /// Returns the `paths` that no longer exist, whether or not this call deleted them.
    async fn delete_empty_directories(
        &self,
        client: &zk::Client,
        mut paths: Vec<String>,
    ) -> Result<Vec<String>> {
        let mut deleted_paths = Vec::new();
        for _ in 0..MAX_DELETE_ROUNDS {
            let (results, mut empty_paths) = (read_nodes(client, &paths).await?, Vec::new());
            for (path, result) in paths.drain(..).zip(results) {
                match get_parent_stat(&result).map(|stat| stat.num_children) {
                    // No application uses this name, and every child of this directory is read as a
                    // record.
                    Some(0) if get_node_name(&path) == RECORD_DIRECTORY => {
                        drop(client.delete(&path, None).await)
                    }
                    Some(0) => empty_paths.push(path),
                    _ if matches!(result, MultiReadResult::Error { err: zk::Error::NoNode }) => {
                        deleted_paths.push(path)
                    }
                    _ => {}
                }
            }
            let pin_bytes = empty_paths.iter().map(|path| self.get_pin_path(path).len()).max();
            for batch in empty_paths.chunks((MAX_PINNED_BYTES / pin_bytes.unwrap_or(1)).max(1)) {
                for (path, result) in self.pin_and_delete(client, batch).await? {
                    match result {
                        Ok(()) => deleted_paths.push(path.to_owned()),
                        Err(zk::Error::NotEmpty | zk::Error::NoNode) => paths.push(path.to_owned()),
                        Err(_) => {}
                    }
                }
            }
        }
        Ok(deleted_paths)
    }

    /// Returns a result for each of `paths` except those found to be an application's nodes.
    async fn pin_and_delete<'a>(
        &self,
        client: &zk::Client,
        paths: &'a [String],
    ) -> Result<Vec<(&'a str, ZkResult)>> {
        self.pinned_paths.lock().extend(paths.iter().cloned());
        let ephemeral = CreateMode::Ephemeral.with_acl(Acl::READ_ONLY);
        let pin_request = commit_items(client, paths, |multi, path| {
            multi.add_create(&self.get_pin_path(path), &[], &ephemeral)
        });
        let pin_results = pin_request.await?;
        let nodes = paths.iter().zip(pin_results).zip(read_nodes(client, paths).await?);
        let (mut results, mut deletions) = (Vec::new(), Vec::new());
        for ((path, pin_result), node) in nodes {
            match (pin_result, get_parent_stat(&node)) {
                (Ok(()), Some(stat)) => deletions.push((
                    &**path,
                    stat.version,
                    self.list_pins(client, path, stat).await?,
                )),
                (Ok(()), None) => {}
                (Err(error), _) => results.push((&**path, Err(error))),
            }
        }
        let delete_request = commit_items(client, &deletions, |multi, (path, version, pins)| {
            pins.iter().for_each(|pin| multi.add_delete(pin, None));
            multi.add_delete(path, Some(*version))
        });
        let delete_results = delete_request.await?;
        results.extend(deletions.iter().map(|&(path, ..)| path).zip(delete_results));
        for (path, _) in results.iter().filter(|(_, result)| result.is_ok()) {
            self.pinned_paths.lock().remove(*path);
        }
        self.remove_pins(client).await?;
        Ok(results)
    }

    /// Returns the paths of this session's pin and of other clients' pins. All are deleted
    /// together, or clients that pin one directory concurrently would all fail to delete it.
    async fn list_pins(
        &self,
        client: &zk::Client,
        path: &str,
        stat: &zk::Stat,
    ) -> Result<Vec<String>> {
        let mut pins = vec![self.get_pin_path(path)];
        if stat.num_children > 1 {
            let listing = list_directories(client, &[path]).await?.pop().and_then(Result::ok);
            let names = listing.unwrap_or_default().other_names.into_iter();
            let other_pins =
                names.filter(|name| name.starts_with(PIN_PREFIX) && *name != self.pin_name);
            pins.extend(other_pins.map(|name| format!("{path}/{name}")));
        }
        Ok(pins)
    }

    async fn remove_pins(&self, client: &zk::Client) -> Result<()> {
        let pins: Vec<_> =
            self.pinned_paths.lock().iter().map(|path| self.get_pin_path(path)).collect();
        commit_items(client, &pins, |multi, pin| multi.add_delete(pin, None)).await?;
        self.pinned_paths.lock().clear();
        Ok(())
    }

    fn get_pin_path(&self, directory: &str) -> String {
        format!("{directory}/{}", self.pin_name)
    }
}

/// Returns the node's `Stat` if it is a parent that a Lockspan client created.
fn get_parent_stat(result: &MultiReadResult) -> Option<&zk::Stat> {
    match result {
        MultiReadResult::Data { data, stat } if data == PARENT_MARKER => Some(stat),
        _ => None,
    }
}

/// Commits the operations of each item atomically, many items to a transaction, and returns a
/// result for each. Fails if any outcome is unknown.
async fn commit_items<T>(
    client: &zk::Client,
    items: &[T],
    add_operations: impl Fn(&mut MultiWriter<'_>, &T),
) -> Result<Vec<ZkResult>> {
    let commit_batch = |batch: &[T]| {
        let mut multi = client.new_multi_writer();
        batch.iter().for_each(|item| add_operations(&mut multi, item));
        async move {
            match multi.commit().await {
                Ok(_) => Ok(Ok(())),
                Err(MultiWriteError::OperationFailed { source, .. }) => Ok(Err(source)),
                Err(error) => Err(map_error(error, "/")),
            }
        }
    };
    let batches = items.chunks(MAX_PATHS_PER_MULTI);
    let batch_results = join_all(batches.clone().map(&commit_batch).collect::<Vec<_>>()).await;
    let mut results = Vec::with_capacity(items.len());
    for (batch, result) in batches.zip(batch_results) {
        match result? {
            Err(_) if batch.len() > 1 => {
                for result in join_all(batch.chunks(1).map(&commit_batch).collect::<Vec<_>>()).await
                {
                    results.push(result?);
                }
            }
            result => results.extend(std::iter::repeat_n(result, batch.len())),
        }
    }
    Ok(results)
}
