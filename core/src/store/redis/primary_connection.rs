//! A connection to a primary: its permission probe, and the verification of the server's data.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::{Cmd, Value};
use tokio::sync::{Notify, SetOnce};
use tokio::time::sleep;

use super::config::Topology;
use super::connection::{PushReceiver, RawConnection};
use super::connection_state::{ConnectionState, MAX_INFO_AGE};
use super::context::SessionContext;
use super::error::{ErrorReply, create_protocol_error};
use super::script_call::{ScriptCall, ScriptOp, ScriptReply};
use super::scripts;
use super::server_info::ServerInfo;
use super::shard::PrimaryDescriptor;
use crate::model::error::{Error, ErrorKind, Result};
use crate::os::clock::BootInstant;
use crate::os::sync::Mutex;

pub(super) struct PrimaryConnection {
    pub raw: RawConnection,
    pub primary: Arc<PrimaryDescriptor>,
    /// The connection's sequence number within the session.
    pub number: u64,
    /// Commands that locks require and this user may not run.
    pub denied_commands: Vec<String>,
    pub state: Mutex<ConnectionState>,
    pub primary_check: Mutex<PrimaryCheckState>,
    pub primary_check_finished: Notify,
    context: Arc<SessionContext>,
    opened_at: BootInstant,
    closed: SetOnce<()>,
}

/// The results of the primary checks of one connection.
#[derive(Default)]
pub(super) struct PrimaryCheckState {
    /// The start time of the latest successful primary check.
    pub valid_from: Option<BootInstant>,
    pub succeeded_at: Option<BootInstant>,
    pub is_running: bool,
    pub last_error: Option<Error>,
}

impl PrimaryConnection {
    pub async fn open(
        context: &Arc<SessionContext>,
        primary: &Arc<PrimaryDescriptor>,
    ) -> Result<(Arc<Self>, PushReceiver)> {
        let probe = |(raw, push_receiver)| async move {
            let mut connection = Self::new(context, primary, raw);
            connection.denied_commands = connection.probe_server().await?;
            Ok((connection, push_receiver))
        };
        let (dialer, login) = (&context.dialer, &context.config.login);
        let (connection, push_receiver) =
            RawConnection::dial_and_verify(context, dialer, &primary.address, login, probe).await?;
        connection.verify_and_subscribe().await?;
        Ok((Arc::new(connection), push_receiver))
    }

    fn new(
        context: &Arc<SessionContext>,
        primary: &Arc<PrimaryDescriptor>,
        raw: RawConnection,
    ) -> Self {
        Self {
            raw,
            primary: primary.clone(),
            number: context.last_connection_number.fetch_add(1, Relaxed) + 1,
            denied_commands: Vec::new(),
            state: Mutex::default(),
            primary_check: Mutex::default(),
            primary_check_finished: Notify::new(),
            context: context.clone(),
            opened_at: BootInstant::now(),
            closed: SetOnce::new(),
        }
    }

    /// Detects missing features before the first grant. Returns the denied commands.
    async fn probe_server(&self) -> Result<Vec<String>> {
        let (layout, slot) = (&self.context.config.layout, self.primary.root_slot());
        loop {
            let had_slots = layout.has_slots();
            let mut commands = redis::pipe();
            commands.cmd("INFO").cmd("TIME");
            for is_cached in [false, true] {
                let mut probe = scripts::PROBE.start_command(is_cached, 3);
                probe.arg(layout.format_probe_key(slot)).arg(layout.format_counter_key(slot));
                probe.arg(layout.format_index_key(slot));
                commands.add_command(probe);
            }
            let mut replies = self.raw.send_pipeline(&commands).await?.into_iter();
            self.apply_info(replies.next())?;
            let (seconds, micros): (u64, u64) = self.raw.decode_reply(replies.next())?;
            let mut denied: Vec<String> = match replies.next() {
                Some(Value::ServerError(error)) if error.code() == "CROSSSLOT" && !had_slots => {
                    layout.mark_sharded();
                    continue;
                }
                reply => match self.raw.decode_reply(reply) {
                    // The probe's slot may be migrating while the other slots are available.
                    Err(error) if error.is_retryable() => Vec::new(),
                    denied => denied?,
                },
            };
            let state = &mut *self.state.lock();
            state.record_server_time(seconds * 1000 + micros / 1000);
            state.info_requested_at = BootInstant::now();
            state.is_evalsha_denied = (self.raw.decode_reply::<Value>(replies.next()))
                .is_err_and(|error| error.kind() == ErrorKind::Denied);
            state.is_hscan_denied = denied.extract_if(.., |name| name == "HSCAN").count() > 0;
            return Ok(denied);
        }
    }

    /// Creates the index before subscribing, so that a subscriber proves that an index existed.
    async fn verify_and_subscribe(&self) -> Result<()> {
        let config = &*self.context.config;
        let (mut commands, sent_at) = (redis::pipe(), BootInstant::now());
        if self.denied_commands.is_empty() {
            commands.add_command(self.encode_verification(&mut self.state.lock()));
        }
        let slot = config.layout.get_channel_slot(self.primary.root_slot());
        commands.cmd(if config.is_cluster() { "SSUBSCRIBE" } else { "SUBSCRIBE" });
        commands.arg(self.context.format_channel(slot));
        let mut replies = self.raw.send_pipeline(&commands).await?;
        match self.raw.decode_reply::<Value>(replies.pop()) {
            Ok(_) => drop(self.state.lock().subscribed_slots.insert(slot)),
            Err(error) if !error.is_retryable() => self.state.lock().disable_pubsub(&error),
            // The root slot may be migrating while the other slots are available.
            Err(_) if config.is_cluster() => {}
            Err(error) => return Err(error),
        }
        // After an error other than `Denied`, the first batch that can grant verifies the server.
        match replies.pop().map(|reply| self.apply_verification(&reply, sent_at)) {
            Some(Err(error)) if error.kind() == ErrorKind::Denied => Err(error),
            _ => Ok(()),
        }
    }

    /// Returns true if a new connection should test whether `denied_commands` are now allowed.
    pub fn needs_new_probe(&self) -> bool {
        !self.denied_commands.is_empty() && self.opened_at.elapsed() > MAX_INFO_AGE
    }

    pub fn close(&self) {
        self.raw.close();
        let _ = self.closed.set(());
    }

    pub fn is_closed(&self) -> bool {
        self.closed.initialized()
    }

    pub async fn wait_until_closed(&self) {
        self.closed.wait().await;
    }

    /// Encodes a script call of `ops` in the root slot.
    pub fn encode_root_call(
        &self,
        state: &ConnectionState,
        ops: &[ScriptOp],
        is_cached: bool,
    ) -> Cmd {
        let (slot, connection_number) = (self.primary.root_slot(), self.number);
        ScriptCall { slot, ops, connection_number, fence_ttl: Duration::ZERO, is_cached }
            .encode(&self.context, state)
    }

    fn encode_server_op(&self, state: &mut ConnectionState, opcode: &'static str) -> Cmd {
        let is_cached = std::mem::replace(&mut state.is_script_cached, true);
        let op = ScriptOp::without_keys(opcode, &self.context.session_name, &state.fingerprint);
        self.encode_root_call(state, &[op], is_cached)
    }

    /// Encodes a call of `lua/server.lua`, whose reply goes to [`Self::apply_verification`].
    pub fn encode_verification(&self, state: &mut ConnectionState) -> Cmd {
        let opcode = if state.root_header.is_some() { "verify" } else { "connect" };
        self.encode_server_op(state, opcode)
    }

    /// Applies the `reply` to a call in the root slot that was sent at `sent_at`.
    pub fn apply_verification(&self, reply: &Value, sent_at: BootInstant) -> Result<()> {
        let (address, state) = (&self.primary.address, &mut *self.state.lock());
        if let Value::ServerError(error) = reply {
            state.is_script_cached = false;
            let error = ErrorReply::from(error).into_error(address);
            self.context.refresh_routes_on_redirect(&error);
            return Err(error);
        }
        let reply = ScriptReply::parse(reply)
            .ok_or_else(|| create_protocol_error(address, "a verification without a header"))?;
        state.record_server_time(reply.server_millis);
        if let Some(header) = reply.header {
            state.apply_root_header(header);
        }
        if let Some([Value::Int(has_unindexed_clients), Value::Int(replica_count)]) =
            reply.results.first().and_then(Value::as_sequence)
        {
            state.root_header = reply.header;
            state.replicas.record_count(*replica_count as usize, BootInstant::now());
            state.has_unindexed_clients = *has_unindexed_clients == 1;
            state.verified_at = Some(sent_at);
        }
        Ok(())
    }

    /// Applies a reply to `INFO`, and returns true if the server must be verified again. An error
    /// invalidates every other reply of the same pipeline.
    pub fn apply_info(&self, reply: Option<Value>) -> Result<bool> {
        let state = &mut *self.state.lock();
        match self.raw.decode_reply::<String>(reply) {
            Ok(text) => {
                let has_changed = state.apply_info(&text);
                self.check_role(&state.info).map(|()| has_changed)
            }
            Err(error) if error.is_retryable() => Err(error),
            Err(cause) => {
                tracing::warn!(%cause, "without INFO, a restart or failover to stale data is not detected");
                state.is_info_denied = true;
                Ok(false)
            }
        }
        .inspect_err(|_| self.close())
    }

    /// Reads `INFO` and the root index, so that a quarantine starts even while the client is idle.
    pub async fn refresh_state(&self, must_verify: bool) -> Result<()> {
        let (mut commands, sent_at) = (redis::pipe(), BootInstant::now());
        let has_info = {
            let state = &mut *self.state.lock();
            state.info_requested_at = sent_at;
            let needs_verification =
                must_verify || !state.is_script_cached || state.verified_at.is_none();
            commands.add_command(match needs_verification {
                true => self.encode_verification(state),
                false => self.encode_server_op(state, "touch"),
            });
            !state.is_info_denied
        };
        if has_info {
            commands.cmd("INFO");
        }
        let mut replies = self.raw.send_pipeline(&commands).await?.into_iter();
        // The next batch that can grant repeats a failed verification.
        let _ = self.apply_verification(&replies.next().unwrap_or(Value::Nil), sent_at);
        if has_info { self.apply_info(replies.next()).map(drop) } else { Ok(()) }
    }

    /// Accesses the root index periodically, so that an `allkeys-*` policy does not evict the index
    /// of an idle client.
    pub async fn run_index_keepalive(self: Arc<Self>) {
        while !self.is_closed() {
            sleep(MAX_INFO_AGE / 2).await;
            let is_due = {
                let state = self.state.lock();
                state.root_header.is_some_and(|header| header.has_copy)
                    && state.info_requested_at.elapsed() > MAX_INFO_AGE / 2
            };
            if is_due {
                let _ = self.refresh_state(false).await;
            }
        }
    }

    /// Returns true if a waiter may accept a `final` grant message without a check.
    pub fn can_skip_grant_verification(&self) -> bool {
        let (config, state) = (&*self.context.config, self.state.lock());
        state.count_awaited_replicas(config, &self.primary) == 0
            && state.verified_at.is_some()
            && (config.quarantine.is_zero() || !state.has_unindexed_clients)
            && state.check_quarantine(config, &self.primary.address).is_ok()
    }

    pub fn awaits_replicas(&self) -> bool {
        self.state.lock().count_awaited_replicas(&self.context.config, &self.primary) > 0
    }

    fn check_role(&self, info: &ServerInfo) -> Result<()> {
        let is_single = matches!(self.context.config.topology, Topology::Single);
        let get_field = |name| info.get_text(name);
        let problem = if [get_field("redis_mode"), get_field("server_mode")].contains(&"sentinel") {
            "is a sentinel; use redis+sentinel://HOST,HOST,HOST/SERVICE".into()
        } else if is_single && get_field("cluster_enabled") == "1" {
            "is part of a cluster; use redis+cluster://".into()
        } else if get_field("role") == "slave" {
            let primary = format!("{}:{}", get_field("master_host"), get_field("master_port"));
            format!("is a replica; locks require its primary, {primary:?}")
        } else {
            return Ok(());
        };
        // In an open session a wrong role indicates a failover, so the error is retryable.
        let is_misconfigured = is_single && !self.context.is_open.load(Relaxed);
        let kind =
            if is_misconfigured { ErrorKind::InvalidArgument } else { ErrorKind::Unavailable };
        Err(Error::new(kind, format_args!("Redis at {} {problem}", self.primary.address)))
    }
}
