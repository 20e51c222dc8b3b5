//! Reports, evictions and the checks of `doctor`.

use std::collections::BTreeMap;
use std::convert::Infallible;

use async_trait::async_trait;
use tokio::sync::Mutex as AsyncMutex;

use super::connection::Connection;
use super::error::create_protocol_error;
use super::layout::{QUEUE_KINDS, decode_mode, encode_queue, get_prefix_end};
use super::session::PostgresSession;
use super::wire::{Request, Row};
use crate::model::error::Result;
use crate::model::identity::Identity;
use crate::model::report::{Finding, LockInfo, Participant, from_unix_millis};
use crate::os::clock::BootInstant;
use crate::store::common::lock_info::describe_ticket;
use crate::store::{HolderCallback, Inspector};

pub(super) const PAGE_SIZE: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Selection {
    Holders,
    Name,
    Prefix,
}

impl PostgresSession {
    pub async fn send_query(&self, request: Result<Request>) -> Result<Vec<Row>> {
        self.send_query_on(&self.query_connection, request).await
    }

    async fn send_query_on(
        &self,
        connection: &AsyncMutex<Connection>,
        request: Result<Request>,
    ) -> Result<Vec<Row>> {
        self.state.lock().last_used_at = BootInstant::now();
        connection.lock().await.send_request(&request?).await
    }

    /// Reads the queues of `kinds` that `key` and `selection` select.
    pub async fn read_locks(
        &self,
        kinds: &[u8],
        key: &str,
        selection: Selection,
    ) -> Result<Vec<LockInfo>> {
        let connection = match selection {
            Selection::Prefix => &self.listing_connection,
            Selection::Holders | Selection::Name => &self.query_connection,
        };
        let mut locks = BTreeMap::<String, LockInfo>::new();
        for &kind in kinds {
            let (mut queue, mut token) = ([&[kind], key.as_bytes()].concat(), 0_u64);
            let last_queue =
                if selection == Selection::Prefix { get_prefix_end(&queue) } else { queue.clone() };
            loop {
                let request = self.config.schema.build_call(
                    "list_tickets",
                    &[&queue, &token, &last_queue, &(selection == Selection::Holders), &PAGE_SIZE],
                );
                let rows = self.send_query_on(connection, request).await?;
                for row in &rows {
                    (queue, token) = (row.decode_hex(0)?, row.parse_column(1)?);
                    let name = String::from_utf8_lossy(queue.get(1..).unwrap_or_default());
                    let info = locks.entry(name.into_owned()).or_default();
                    let participants =
                        if row.is_true(5) { &mut info.holders } else { &mut info.waiters };
                    participants.push(parse_participant(row, token)?);
                }
                if rows.len() < PAGE_SIZE {
                    break;
                }
            }
        }
        Ok(locks.into_iter().map(|(name, info)| LockInfo { name, ..info }).collect())
    }
}

fn parse_participant(row: &Row, token: u64) -> Result<Participant> {
    let mode = decode_mode(
        row.get_text(2).unwrap_or_default(),
        row.parse_column(3)?,
        row.parse_column(4)?,
    )?;
    let identity = Identity::from_json(&row.decode_hex(7)?);
    let identity =
        identity.ok_or_else(|| create_protocol_error("a ticket's identity is invalid"))?;
    let since = from_unix_millis(row.parse_column(6)?);
    Ok(describe_ticket(token.to_string(), mode, identity, Some(token), since))
}

#[async_trait]
impl Inspector for PostgresSession {
    async fn inspect(&self, key: &str, holders_only: bool) -> Result<LockInfo> {
        let selection = if holders_only { Selection::Holders } else { Selection::Name };
        Ok(self.read_locks(&QUEUE_KINDS, key, selection).await?.pop().unwrap_or_default())
    }

    async fn list(&self, prefix: &str) -> Result<Vec<LockInfo>> {
        self.read_locks(&QUEUE_KINDS, prefix, Selection::Prefix).await
    }

    async fn evict(&self, key: &str, holder: &Participant) -> Result<()> {
        let queue = encode_queue(key, holder.mode);
        let request =
            self.config.schema.build_notifying_call("evict_ticket", &[&queue, &holder.token]);
        self.send_query(request).await.map(drop)
    }

    async fn watch_holders(&self, key: &str, report: &HolderCallback<'_>) -> Result<Infallible> {
        self.observe_holders(key, report).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        let rows = self.send_query(Request::from_script(include_str!("sql/diagnose.sql"))).await?;
        let build_finding = |row: &Row| {
            Finding::new(row.get_text(0).unwrap_or_default(), row.get_text(1).unwrap_or_default())
        };
        let mut findings: Vec<_> = rows.iter().map(build_finding).collect();
        if self.config.quarantine.is_zero() {
            findings.push(Finding::new(
                "quarantine=0s, so a failover can give a lock to two holders",
                "remove the quarantine option",
            ));
        }
        if !self.state.lock().is_listening {
            findings.push(Finding::new(
                "LISTEN is not in use, as behind a connection pooler, so waiters poll up to 100 ms apart",
                "connect directly, or set listen=true if the pooler is in session mode",
            ));
        }
        Ok(findings)
    }
}
