//! Opens, renews and closes one ZooKeeper session, which is one lease.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::client::{self as zk, MultiWriteError, SessionState};
use super::config::ZooKeeperConfig;
use super::error::{ZkResult, map_error};
use super::layout::Layout;
use super::liveness::SessionLiveness;
use super::parents::ParentCleaner;
use super::read::read_nodes;
use super::sweep::SweepSchedule;
use crate::config::UserPassword;
use crate::model::error::Result;
use crate::os::clock::BootInstant;
use crate::store::Lease;

pub(super) struct Connection {
    /// Dropping the last reference closes the ZooKeeper session.
    pub client: Arc<zk::Client>,
    pub lease: Arc<Lease>,
    pub layout: Arc<Layout>,
    pub liveness: SessionLiveness,
    pub parents: ParentCleaner,
    pub sweep_schedule: SweepSchedule,
}

impl Connection {
    pub async fn open(
        config: &ZooKeeperConfig,
        login: Option<UserPassword>,
        lease: Arc<Lease>,
    ) -> Result<Arc<Self>> {
        let (ensemble, started_at) = (config.ensemble.clone(), BootInstant::now());
        let client = zk::Client::connect(ensemble, config.select_authentication(login)).await?;
        let client = Arc::new(client);
        // A server without multi-reads must fail in `open`, not during an acquire.
        read_nodes(&client, &["/"]).await?;
        let liveness = SessionLiveness::new(lease.clone(), client.session_timeout, started_at);
        let (layout, parents) = (config.layout.clone(), ParentCleaner::new(lease.id));
        lease.spawn(watch_session_state(client.subscribe_to_state(), lease.clone()));
        let sweep_schedule = SweepSchedule::default();
        let connection =
            Arc::new(Self { client, lease, layout, liveness, parents, sweep_schedule });
        let shared = connection.clone();
        connection
            .lease
            .spawn(async move { shared.parents.run_cleanup(&shared.client, &*shared.lease).await });
        Ok(connection)
    }

    pub async fn renew_session(&self) -> Result<()> {
        let sent_at = BootInstant::now();
        let result = timeout(self.liveness.session_timeout / 2, self.send_heartbeat(sent_at)).await;
        result.unwrap_or(Err(zk::Error::Timeout)).map_err(|error| map_error(error, "/"))?;
        self.liveness.record_heartbeat(sent_at);
        Ok(())
    }

    /// An idle client only reads. The commit of its next ticket then confirms those heartbeats.
    async fn send_heartbeat(&self, sent_at: BootInstant) -> ZkResult {
        if self.lease.is_idle() {
            return match self.client.check_stat("/").await {
                Ok(_) | Err(zk::Error::NoAuth) => Ok(()),
                Err(error) => Err(error),
            };
        }
        let mut multi = self.client.new_multi_writer();
        multi.add_check("/", None);
        match multi.commit().await {
            // A rejected multi is also committed to the transaction log.
            Ok(_) | Err(MultiWriteError::OperationFailed { source: zk::Error::NoAuth, .. }) => {
                self.liveness.record_commit(sent_at);
                Ok(())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Deletes the empty parents, drops this reference, and waits until the session has closed.
    pub async fn close_session(self: Arc<Self>) {
        let mut states = self.client.subscribe_to_state();
        if *states.borrow() != SessionState::Connected {
            return;
        }
        self.parents.delete_idle_parents(&self.client, &*self.lease, Duration::ZERO).await;
        drop(self);
        let _ = states.wait_for(|state| *state != SessionState::Connected).await;
    }
}

async fn watch_session_state(mut states: watch::Receiver<SessionState>, lease: Arc<Lease>) {
    while states.changed().await.is_ok() {
        let state = *states.borrow_and_update();
        tracing::info!(?state, "the ZooKeeper connection state changed");
        if state == SessionState::Connected {
            lease.metrics.reconnects.increment();
            lease.renew_now();
        }
    }
    let final_state = *states.borrow();
    lease.end(match final_state {
        SessionState::AuthFailed => "ZooKeeper rejected the credentials",
        _ => "the ZooKeeper session expired",
    });
}
