//! `etcd://`: each ticket is a key on the client's lease, queued by create revision as in
//! etcd's standard mutex.
//!
//! The [`writer`] task sends all changes to tickets. The [`watcher`] task watches the queues in
//! which this client waits and the keys that it holds. In a long queue, a task of [`blockers`]
//! watches only the keys that block one waiter. All of them update [`tickets`].

mod backlog;
mod batch;
mod blockers;
mod clock;
mod cluster;
mod coalescing;
mod config;
mod connection;
mod connector;
mod diagnose;
mod epoch;
mod error;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod history;
mod http;
mod id_pool;
mod inspect;
mod layout;
mod lease;
mod lease_transfer;
mod observer;
mod predecessors;
mod queue_cache;
mod range;
mod records;
mod response_timer;
mod server_info;
mod session;
mod state;
mod subscription;
mod tickets;
mod watcher;
mod writer;

use std::sync::Arc;

use async_trait::async_trait;

use self::config::EtcdConfig;
use self::session::EtcdSession;
use crate::config::{Address, Options, Settings};
use crate::model::error::Result;
use crate::net::credentials::Credentials;
use crate::store::{Lease, Session, Store};

pub(crate) fn configure(
    address: Address,
    credentials: Option<Credentials>,
    options: &mut Options,
    settings: &Settings,
) -> Result<Arc<dyn Store>> {
    let config = EtcdConfig::new(address, credentials, options, settings)?;
    Ok(Arc::new(EtcdStore(Arc::new(config))))
}

struct EtcdStore(Arc<EtcdConfig>);

#[async_trait]
impl Store for EtcdStore {
    async fn open(&self, lease: Arc<Lease>) -> Result<Arc<dyn Session>> {
        Ok(Arc::new(EtcdSession::open(self.0.clone(), lease).await?))
    }
}
