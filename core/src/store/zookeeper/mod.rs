//! The ZooKeeper store, in Curator's node layout. `docs/stores/zookeeper.md` specifies the format.

mod acl;
mod client;
mod config;
mod connection;
mod diagnose;
mod election;
mod error;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod inspect;
mod layout;
mod liveness;
mod node_options;
mod parents;
mod read;
mod records;
mod session;
mod shedlock;
mod sweep;
mod tickets;

use std::sync::Arc;

use async_trait::async_trait;

use self::config::ZooKeeperConfig;
use self::connection::Connection;
pub use self::node_options::NodeOptions;
use self::session::ZooKeeperSession;
use super::{Lease, Session, Store};
use crate::config::{Address, Host, Options, Settings};
use crate::model::error::Result;
use crate::net::credentials::Credentials;

struct ZooKeeperStore {
    config: ZooKeeperConfig,
}

pub(crate) fn configure(
    address: Address,
    credentials: Option<Credentials>,
    options: &mut Options,
    settings: &Settings,
) -> Result<Arc<dyn Store>> {
    address.require_hosts()?;
    let config = ZooKeeperConfig::parse(address, credentials, options, settings)?;
    Ok(Arc::new(ZooKeeperStore { config }))
}

#[async_trait]
impl Store for ZooKeeperStore {
    /// A leading slash is implied, so `a` and `/a` are one lock.
    fn format_key(&self, prefix: &str, name: &str) -> String {
        let name =
            if prefix.ends_with('/') { name.strip_prefix('/').unwrap_or(name) } else { name };
        let key = [prefix, name].concat();
        key.strip_prefix('/').map(str::to_owned).unwrap_or(key)
    }

    async fn open(&self, lease: Arc<Lease>) -> Result<Arc<dyn Session>> {
        let connect = |login| Connection::open(&self.config, login, lease.clone());
        let connection = match &self.config.credentials {
            Some(credentials) => credentials.authenticate(|login| connect(Some(login))).await?,
            None => connect(None).await?,
        };
        Ok(Arc::new(ZooKeeperSession::new(connection, self.config.session_timeout)))
    }

    fn set_hosts(&self, hosts: Vec<Host>) {
        self.config.ensemble.set_hosts(hosts);
    }
}
