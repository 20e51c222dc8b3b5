//! The gRPC connection to one member: dialling, authentication, timeouts and failure detection.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use etcd_client::{Client, ClusterClient, ConnectOptions, KvClient};
use tokio::sync::{OnceCell, SetOnce};
use tokio::time::error::Elapsed;
use tokio::time::timeout;
use tonic::transport::{self, Channel};

use super::config::EtcdConfig;
use super::connector::create_connector;
use super::error::{ErrorClass, RequestError};
use super::response_timer::{ResponseTimeout, ResponseTimer};
use crate::config::{Tls, UserPassword};
use crate::model::error::{Error, ErrorKind, Result};
use crate::net::endpoints::Endpoint;
use crate::net::freshness::Freshness;
use crate::net::tls::{find_rejection, probe_server};
use crate::os::clock::BootInstant;

pub(super) type ClientResult<T> = Result<T, etcd_client::Error>;

pub(super) struct Connection {
    pub config: Arc<EtcdConfig>,
    pub endpoint: Endpoint,
    /// `endpoint` as text, for messages.
    member: String,
    pub channel: Channel,
    pub client: Client,
    kv_client: KvClient,
    login_mutex: tokio::sync::Mutex<()>,
    login_count: AtomicU64,
    response_timer: ResponseTimer,
    freshness: Freshness,
    /// Once `fatal_error` is set, the connection is not used for new requests.
    fatal_error: SetOnce<Error>,
    is_proxy: OnceCell<bool>,
    /// The raft term of the read in `check_quorum`, if the user may read its key.
    pub initial_raft_term: SetOnce<u64>,
}

impl Connection {
    /// Connects to `endpoint` and logs in. The connection is probed before use once no request has
    /// been confirmed for `max_unconfirmed_duration`.
    pub async fn open(
        config: &Arc<EtcdConfig>,
        endpoint: &Endpoint,
        transport: &transport::Endpoint,
        max_unconfirmed_duration: Duration,
    ) -> Result<Self, RequestError> {
        let (member, connect_timeout) = (&endpoint.to_string(), config.settings.connect_timeout);
        let connect = async {
            let channel =
                transport.connect_with_connector(create_connector(endpoint.address)).await?;
            let options = ConnectOptions::new().with_require_leader(true);
            let client_channel = etcd_client::Channel::Tonic(channel.clone());
            Ok((channel, Client::from_channel(client_channel, Some(options)).await?))
        };
        let (channel, client) = match timeout(connect_timeout, connect).await {
            Ok(Ok(connected)) => connected,
            Ok(Err(error)) => {
                let failure = RequestError::from_client_error(member, error);
                return Err(add_tls_diagnosis(config, endpoint, failure).await);
            }
            Err(elapsed) => return Err(create_timeout_error(member, connect_timeout, elapsed)),
        };
        let connection = Self {
            config: config.clone(),
            endpoint: endpoint.clone(),
            member: member.clone(),
            freshness: Freshness::with_max_age(max_unconfirmed_duration),
            channel,
            kv_client: client.kv_client().max_decoding_message_size(usize::MAX),
            client,
            login_mutex: tokio::sync::Mutex::default(),
            login_count: AtomicU64::new(0),
            response_timer: ResponseTimer::new(),
            fatal_error: SetOnce::new(),
            is_proxy: OnceCell::new(),
            initial_raft_term: SetOnce::new(),
        };
        match connection.log_in(0).await {
            Ok(()) => Ok(connection),
            Err(failure) if failure.class == ErrorClass::NotApplied => Err(failure),
            Err(failure) => Err(add_tls_diagnosis(config, endpoint, failure).await),
        }
    }

    /// Returns the member's `host:port`, with the IP address if the host is a name.
    pub fn member(&self) -> &str {
        &self.member
    }

    pub fn kv_client(&self) -> KvClient {
        self.kv_client.clone()
    }

    /// Verifies by a linearizable read of `key` that the member has a quorum.
    pub async fn check_quorum(&self, key: &str) -> Result<(), RequestError> {
        let read_key = |mut client: KvClient| async move { client.get(key, None).await };
        match self
            .send_rpc(self.config.settings.connect_timeout, |it| read_key(it.kv_client()))
            .await
        {
            Err(failure) if failure.class != ErrorClass::PermissionDenied => {
                Err(add_tls_diagnosis(&self.config, &self.endpoint, failure).await)
            }
            Err(_) => Ok(()),
            Ok(response) => {
                let _ =
                    self.initial_raft_term.set(response.header().map_or(0, |it| it.raft_term()));
                Ok(())
            }
        }
    }

    /// Returns true if the peer is a `grpc-proxy`, which builds the member list itself and omits the
    /// header. Only the first call sends a request.
    pub async fn detect_proxy(&self, request_timeout: Duration) -> Result<bool, RequestError> {
        let list_members = |mut client: ClusterClient| async move { client.member_list().await };
        let query = || async {
            match self
                .send_rpc(request_timeout, |it| list_members(it.client.cluster_client()))
                .await
            {
                Ok(response) => Ok(response.header().is_none()),
                Err(failure) if failure.error.is_retryable() => Err(failure),
                Err(_) => Ok(false),
            }
        };
        self.is_proxy.get_or_try_init(query).await.copied()
    }

    pub fn is_known_proxy(&self) -> bool {
        self.is_proxy.get() == Some(&true)
    }

    /// Returns false if the peer is known to be a member. A proxy may forward each request to a
    /// different member.
    pub fn may_be_proxy(&self) -> bool {
        self.is_proxy.get() != Some(&false)
    }

    /// Returns false if the connection has failed. After a pause of the process it may have been
    /// dropped silently, so a read of `probe_key` must first get a response.
    pub async fn is_usable(&self, probe_key: &str) -> bool {
        let probe = async {
            let result = self.kv_client().get(probe_key, None).await;
            result.err().is_none_or(|it| self.classify_error(it).class != ErrorClass::MemberDown)
        };
        let probe_timeout = 2 * self.config.dialer.get_hedge_delay();
        if !self.has_failed() && !self.freshness.verify_connection(probe_timeout, probe).await {
            let member = self.member();
            self.fail(Error::unavailable(format_args!("{member} did not respond after a pause")));
        }
        !self.has_failed()
    }

    fn fail(&self, error: Error) {
        if self.fatal_error.set(error).is_ok() {
            self.config.dialer.report_failure(&self.endpoint);
        }
    }

    pub fn record_response(&self) {
        self.response_timer.record_response();
    }

    fn has_failed(&self) -> bool {
        self.fatal_error.initialized()
    }

    /// Resolves with the cause once the connection has failed.
    pub async fn wait_for_failure(&self) -> RequestError {
        let error = self.fatal_error.wait().await;
        RequestError::new(ErrorClass::MemberDown, ErrorKind::Unavailable, error)
            .with_source(error.clone())
    }

    /// Classifies `error`, and fails the connection if the class is `MemberDown`.
    pub fn classify_error(&self, error: etcd_client::Error) -> RequestError {
        let failure = RequestError::from_client_error(self.member(), error);
        if failure.class == ErrorClass::MemberDown {
            self.fail(failure.error.clone());
        }
        failure
    }

    /// Calls `send_request`, and repeats the call once after a login if etcd rejected the auth
    /// token.
    pub async fn send_rpc<T, F: Future<Output = ClientResult<T>>>(
        &self,
        request_timeout: Duration,
        send_request: impl Fn(&Self) -> F,
    ) -> Result<T, RequestError> {
        let login_count = self.login_count.load(Relaxed);
        match self.wait_for_response(request_timeout, send_request(self)).await {
            Err(failure) if failure.class == ErrorClass::InvalidAuthToken => {
                if self.config.credentials.is_none() {
                    let message = "etcd requires a user and a password; use USER:PASSWORD@HOST";
                    let error = Error::new(ErrorKind::Denied, message);
                    return Err(error.with_source(failure.error).into());
                }
                self.log_in(login_count).await.map_err(RequestError::into_not_applied)?;
                self.wait_for_response(request_timeout, send_request(self)).await
            }
            result => result,
        }
    }

    async fn wait_for_response<T>(
        &self,
        request_timeout: Duration,
        request: impl Future<Output = ClientResult<T>>,
    ) -> Result<T, RequestError> {
        let sent_at = BootInstant::now();
        let result = tokio::select! {
            biased;
            result = self.response_timer.wait_for_response(request_timeout, request) => result,
            failure = self.wait_for_failure() => return Err(failure),
        };
        let response = result.map_err(|ResponseTimeout { source, is_silent }| {
            let failure = create_timeout_error(self.member(), request_timeout, source);
            // The connection to a slow member is kept, because a reconnect restarts every watch.
            if is_silent {
                self.fail(failure.error.clone());
            }
            failure
        })?;
        let response = response.map_err(|error| self.classify_error(error))?;
        self.record_response();
        self.freshness.record_reply(sent_at);
        Ok(response)
    }

    /// Gets a new auth token, unless another task has logged in since `expected_count` was read.
    async fn log_in(&self, expected_count: u64) -> Result<(), RequestError> {
        let Some(credentials) = &self.config.credentials else { return Ok(()) };
        let _login_guard = self.login_mutex.lock().await;
        if self.login_count.load(Relaxed) != expected_count {
            return Ok(());
        }
        let send_login = |UserPassword { user, password }| async move {
            let mut client = self.client.clone();
            let request = client.update_user(Some((user, password)));
            match self.wait_for_response(self.config.settings.connect_timeout, request).await {
                // As in etcd's own client, credentials can be deployed before auth is enabled.
                Err(failure) if failure.class != ErrorClass::AuthDisabled => Err(failure),
                _ => Ok(()),
            }
        };
        credentials.authenticate(send_login).await?;
        self.login_count.fetch_add(1, Relaxed);
        Ok(())
    }
}

/// On a TLS mismatch the member closes the connection without a reason. Returns the TLS error that
/// a probe finds, or else adds a hint to `failure`.
async fn add_tls_diagnosis(
    config: &EtcdConfig,
    endpoint: &Endpoint,
    failure: RequestError,
) -> RequestError {
    if !failure.may_be_tls_mismatch() {
        return failure;
    }
    if let Some(tls) = &config.tls
        && let Err(probe_error) = probe_server(&endpoint.name, Some(tls)).await
        && find_rejection(&probe_error).is_some()
    {
        return RequestError::from_client_error(&endpoint.to_string(), probe_error.into());
    }
    let hint = match &config.tls {
        None => "if the member requires TLS, add tls=true or tls_ca=FILE",
        Some(Tls { identity: None, .. }) => {
            "check that the port serves TLS; if it requires a client certificate, set tls_cert and tls_key"
        }
        Some(_) => "check that the port serves TLS and trusts the client certificate",
    };
    let RequestError { class, error } = failure;
    RequestError::new(class, error.kind(), format!("{error} ({hint})")).with_source(error)
}

fn create_timeout_error(member: &str, request_timeout: Duration, source: Elapsed) -> RequestError {
    let message = format_args!("{member} did not respond within {request_timeout:?}");
    RequestError::new(ErrorClass::MemberDown, ErrorKind::Unavailable, message).with_source(source)
}
