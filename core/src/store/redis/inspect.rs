//! Read-only queries of locks and records. Listing reads one page of keys at a time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Deserialize;

use super::config::ListSource;
use super::connection::build_command;
use super::context::SessionContext;
use super::error::create_protocol_error;
use super::index_listing::{has_unindexed_clients, list_indexed_names, warn_of_omitted_locks};
use super::layout::{KeyKind, format_prefix_pattern, parse_entry, parse_key};
use super::primary_connection::PrimaryConnection;
use super::scripts;
use super::state::SessionState;
use crate::model::error::Result;
use crate::model::mode::Mode;
use crate::model::report::{LockInfo, Participant, Record};
use crate::store::common::lock_info::describe_foreign;

const LOCK_KEY_KINDS: [KeyKind; 4] =
    [KeyKind::Lock, KeyKind::Semaphore, KeyKind::LockQueue, KeyKind::SemaphoreQueue];
/// A multiple of the length of `LOCK_KEY_KINDS`, so that one name's keys are read atomically.
const MAX_KEYS_PER_CALL: usize = 256;
/// A keyspace of more pages, each of about 1,000 keys, counts as large.
const MAX_SMALL_KEYSPACE_PAGES: usize = 10;

#[derive(Deserialize)]
struct SnapshotPage {
    #[serde(rename = "now")]
    server_millis: u64,
    snapshots: Vec<Option<KeySnapshot>>,
}

/// The content of one key. `kind` is `tickets`, `lost`, `redisson`, `record`, or the Redis type of
/// a foreign key.
#[derive(Deserialize)]
pub(super) struct KeySnapshot {
    kind: String,
    #[serde(rename = "ttl")]
    ttl_millis: i64,
    fields: HashMap<String, String>,
    #[serde(skip)]
    server_millis: u64,
    #[serde(skip)]
    is_semaphore: bool,
}

impl KeySnapshot {
    fn parse_ticket(&self, id: &str) -> Option<Participant> {
        let (participant, expiry) = parse_entry(id, self.fields.get(id)?)?;
        expiry.is_none_or(|expiry| expiry > self.server_millis).then_some(participant)
    }

    pub fn list_holders(&self) -> Vec<Participant> {
        let describe_owner = |id: &str, mode, description: String| {
            let suffix = if self.ttl_millis < 0 { ", which has no expiry" } else { "" };
            describe_foreign(id.into(), mode, description + suffix)
        };
        let mut holders: Vec<_> = match self.kind.as_str() {
            "tickets" => self.fields.keys().filter_map(|id| self.parse_ticket(id)).collect(),
            "lost" => {
                // The index has only the ids of the holders.
                let mode = match self.is_semaphore {
                    true => Mode::Permits { take: 1, limit: 1 },
                    false => Mode::Mutex,
                };
                let label = Some("its key was evicted or deleted".to_owned());
                let ids = self.fields.values().flat_map(|ids| ids.split(' '));
                ids.map(|id| Participant {
                    label: label.clone(),
                    ..Participant::new(id.into(), mode)
                })
                .collect()
            }
            "redisson" => {
                let owners = self.fields.keys().filter(|field| *field != "mode");
                let describe_field = |owner: &String| {
                    let mode = match self.fields.contains_key("mode") {
                        true if owner.ends_with(":write") => Mode::Write,
                        true => Mode::Read,
                        false => Mode::Mutex,
                    };
                    describe_owner(owner, mode, format!("Redisson client {owner}"))
                };
                owners.map(describe_field).collect()
            }
            kind => {
                let description =
                    format!("a foreign Redis {kind} (data, or another library's lock)");
                vec![describe_owner(kind, Mode::Mutex, description)]
            }
        };
        holders.sort_by(|a, b| (a.token, &a.id).cmp(&(b.token, &b.id)));
        holders
    }

    pub fn list_waiters(&self) -> impl Iterator<Item = Participant> {
        let get_next_id = |id: &str| self.fields.get(&format!("{id}>")).filter(|id| !id.is_empty());
        let ids = std::iter::successors(get_next_id(""), move |id| get_next_id(id));
        ids.take(self.fields.len()).filter_map(|id| self.parse_ticket(id))
    }

    fn into_record(mut self, name: &str) -> Option<Record> {
        let remaining = u64::try_from(self.ttl_millis).ok().map(Duration::from_millis);
        Some(Record { name: name.into(), id: self.fields.remove("id")?, remaining })
    }
}

/// Returns a snapshot of each of `keys`. With `only_locks`, a key that is not recognizably a lock
/// is `None`.
async fn read_keys(
    context: &SessionContext,
    connection: &PrimaryConnection,
    keys: &[(&str, KeyKind)],
    only_locks: bool,
) -> Result<Vec<Option<KeySnapshot>>> {
    let layout = &context.config.layout;
    let can_use_evalsha = !connection.state.lock().is_evalsha_denied;
    let mut calls = redis::pipe();
    for same_slot in keys.chunk_by(|a, b| layout.get_slot(a.0) == layout.get_slot(b.0)) {
        let slot = layout.get_slot(same_slot[0].0);
        for keys in same_slot.chunks(MAX_KEYS_PER_CALL) {
            let mut call = scripts::INSPECT
                .start_command(can_use_evalsha && !calls.is_empty(), keys.len() + 1);
            for &(name, kind) in keys {
                call.arg(&*layout.format_key(name, kind, slot));
            }
            call.arg(layout.format_index_key(slot));
            for (_, kind) in keys {
                call.arg(match kind {
                    KeyKind::Lock if only_locks => "candidate",
                    KeyKind::Lock | KeyKind::Semaphore => "holders",
                    KeyKind::LockQueue | KeyKind::SemaphoreQueue => "queue",
                    KeyKind::Record => "record",
                });
            }
            calls.add_command(call);
        }
    }
    let replies =
        if calls.is_empty() { Vec::new() } else { connection.raw.send_pipeline(&calls).await? };
    let mut snapshots = Vec::with_capacity(keys.len());
    for reply in replies {
        let (json,): (Vec<u8>,) = connection
            .raw
            .decode_reply(Some(reply))
            .inspect_err(|error| context.refresh_routes_on_redirect(error))?;
        let page: SnapshotPage =
            serde_json::from_str(&String::from_utf8_lossy(&json)).map_err(|error| {
                create_protocol_error(&connection.raw.address, &error).with_source(error)
            })?;
        for key in page.snapshots {
            let is_semaphore =
                keys.get(snapshots.len()).is_some_and(|key| key.1 == KeyKind::Semaphore);
            snapshots.push(key.map(|key| KeySnapshot {
                server_millis: page.server_millis,
                is_semaphore,
                ..key
            }));
        }
    }
    Ok(snapshots)
}

/// `snapshots` has the keys of `name` in the order of [`LOCK_KEY_KINDS`], possibly truncated.
fn build_lock_info(name: &str, snapshots: &[Option<KeySnapshot>]) -> LockInfo {
    let (holders, queues) = snapshots.split_at(snapshots.len().min(2));
    LockInfo {
        name: name.into(),
        holders: holders.iter().flatten().flat_map(KeySnapshot::list_holders).collect(),
        waiters: queues.iter().flatten().flat_map(KeySnapshot::list_waiters).collect(),
    }
}

pub(super) async fn inspect_lock(
    session: &Arc<SessionState>,
    name: &str,
    holders_only: bool,
) -> Result<LockInfo> {
    let kinds = if holders_only { &LOCK_KEY_KINDS[..2] } else { &LOCK_KEY_KINDS };
    let keys: Vec<_> = kinds.iter().map(|&kind| (name, kind)).collect();
    let primary = session.router.find_primary(session.context.config.layout.get_slot(name))?;
    let connection = session.get_connection(&primary).await?;
    Ok(build_lock_info(name, &read_keys(&session.context, &connection, &keys, false).await?))
}

/// Returns the holders of the lock `name`, and the TTL of its key.
pub(super) async fn read_lock_holders(
    context: &SessionContext,
    connection: &PrimaryConnection,
    name: &str,
) -> Result<(Vec<Participant>, Option<Duration>)> {
    let snapshots = read_keys(context, connection, &[(name, KeyKind::Lock)], false).await?;
    let Some(snapshot) = snapshots.first().and_then(Option::as_ref) else {
        return Ok(Default::default());
    };
    Ok((
        snapshot.list_holders(),
        u64::try_from(snapshot.ttl_millis).ok().map(Duration::from_millis),
    ))
}

/// Iterates over the keys of one primary whose names start with `prefix`. A key may repeat.
struct KeyScan<'a> {
    connection: Arc<PrimaryConnection>,
    prefix: &'a str,
    pattern: String,
    cursor: Option<String>,
}

impl<'a> KeyScan<'a> {
    fn new(connection: Arc<PrimaryConnection>, prefix: &'a str, pattern_suffix: &str) -> Self {
        let pattern = format_prefix_pattern(prefix, pattern_suffix);
        Self { connection, prefix, pattern, cursor: Some("0".into()) }
    }

    async fn read_next_page(&mut self) -> Result<Option<Vec<(String, KeyKind)>>> {
        let Some(cursor) = self.cursor.take() else { return Ok(None) };
        let scan = build_command(&["SCAN", &cursor, "MATCH", &self.pattern, "COUNT", "1000"]);
        let (cursor, keys): (String, Vec<Vec<u8>>) = self.connection.raw.send_command(scan).await?;
        self.cursor = Some(cursor).filter(|cursor| cursor != "0");
        let keys = keys.iter().filter_map(|key| parse_key(str::from_utf8(key).ok()?));
        Ok(Some(keys.filter(|(name, _)| name.starts_with(self.prefix)).collect()))
    }
}

pub(super) async fn list_locks(session: &Arc<SessionState>, prefix: &str) -> Result<Vec<LockInfo>> {
    let primaries = session.router.list_primaries();
    let shards = primaries.iter().map(|primary| async {
        list_locks_on_primary(session, session.get_connection(primary).await?, prefix).await
    });
    let locks = try_join_all(shards.collect::<Vec<_>>()).await?.into_iter().flatten();
    Ok(locks.filter(|lock| !(lock.holders.is_empty() && lock.waiters.is_empty())).collect())
}

async fn list_locks_on_primary(
    session: &SessionState,
    connection: Arc<PrimaryConnection>,
    prefix: &str,
) -> Result<Vec<LockInfo>> {
    let mut scan = KeyScan::new(connection.clone(), prefix, "*");
    let mut pages = Vec::new();
    let source = session.context.config.list_source;
    if source == ListSource::Auto {
        while pages.len() < MAX_SMALL_KEYSPACE_PAGES
            && let Some(page) = scan.read_next_page().await?
        {
            pages.push(page);
        }
    }
    let prefers_index = match source {
        ListSource::Auto => {
            scan.cursor.is_some() && !has_unindexed_clients(&session.context, &connection).await?
        }
        ListSource::Index => true,
        ListSource::Scan => false,
    };
    if prefers_index && let Some(names) = list_indexed_names(session, &connection, prefix).await? {
        warn_of_omitted_locks(&session.context);
        return read_locks(&session.context, &connection, names).await;
    }
    let mut locks = HashMap::new();
    // Names with more than one key, which are read again atomically.
    let mut multi_key_names = BTreeSet::new();
    while let Some(page) = match pages.pop() {
        None => scan.read_next_page().await?,
        page => page,
    } {
        let mut keys = Vec::new();
        for (name, kind) in &page {
            match kind {
                KeyKind::Lock => keys.push((name.as_str(), KeyKind::Lock)),
                KeyKind::Record => {}
                _ => drop(multi_key_names.insert(name.clone())),
            }
        }
        for ((name, _), snapshot) in
            keys.iter().zip(read_keys(&session.context, &connection, &keys, true).await?)
        {
            if snapshot.is_some() {
                locks.insert(name.to_string(), build_lock_info(name, &[snapshot]));
            }
        }
    }
    let multi_key_locks = read_locks(&session.context, &connection, multi_key_names).await?;
    locks.extend(multi_key_locks.into_iter().map(|lock| (lock.name.clone(), lock)));
    Ok(locks.into_values().collect())
}

/// Reads all keys of each of `names` atomically.
async fn read_locks(
    context: &SessionContext,
    connection: &PrimaryConnection,
    names: BTreeSet<String>,
) -> Result<Vec<LockInfo>> {
    let mut locks = Vec::with_capacity(names.len());
    for names in Vec::from_iter(names).chunks(MAX_KEYS_PER_CALL) {
        let keys = names.iter().flat_map(|name| LOCK_KEY_KINDS.map(|kind| (name.as_str(), kind)));
        let keys: Vec<_> = keys.collect();
        let snapshots = read_keys(context, connection, &keys, false).await?;
        for (name, snapshots) in names.iter().zip(snapshots.chunks(LOCK_KEY_KINDS.len())) {
            locks.push(build_lock_info(name, snapshots));
        }
    }
    Ok(locks)
}

pub(super) async fn list_records(session: &Arc<SessionState>, prefix: &str) -> Result<Vec<Record>> {
    let mut records = HashMap::new();
    for primary in session.router.list_primaries() {
        let connection = session.get_connection(&primary).await?;
        let mut scan = KeyScan::new(connection.clone(), prefix, "*record*");
        while let Some(page) = scan.read_next_page().await? {
            let keys = page.iter().filter(|(_, kind)| *kind == KeyKind::Record);
            let keys: Vec<_> = keys.map(|(name, kind)| (name.as_str(), *kind)).collect();
            for ((name, _), snapshot) in
                keys.iter().zip(read_keys(&session.context, &connection, &keys, false).await?)
            {
                let record = snapshot.and_then(|it| it.into_record(name));
                records.extend(record.map(|record| (record.name.clone(), record)));
            }
        }
    }
    Ok(records.into_values().collect())
}
