//! Multiplexes the session's watches, of queues with waiters and of held keys, on one gRPC stream.
//!
//! A watch starts at the current revision, and its keys are read once it is created. A watch from
//! an earlier revision would wait up to 100 ms for the server's sync loop.
//!
//! A stream numbers its watches consecutively from 0. `grpc-proxy` ignores the id in a request and
//! assigns these same numbers, but may confirm the watches in any order.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use etcd_client::{
    GetOptions, ResponseHeader, WatchClient, WatchFilterType, WatchOptions, WatchRequestSender,
    WatchResponseStream,
};
use futures_util::future::try_join_all;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep};

use super::batch::{MAX_TXN_OPERATIONS, Request, send_batch};
use super::connection::Connection;
use super::error::{ClientError, ErrorClass, RequestError};
use super::layout;
use super::range::{check_conditions, read_queue};
use super::state::SessionState;
use super::tickets::{Tickets, WatchRange, WatchRequest, WatchSignal, WatchTarget};
use crate::model::error::{Error, Result};
use crate::model::queue_id::QueueId;
use crate::net::create_backoff;
use crate::os::sync::{Mutex, wait_for};
use crate::store::common::ticket_table::ShrinkingMap;

const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Limits the requests in the stream, so that a waiter's watch is not queued behind thousands of
/// holder watches.
const MAX_UNCONFIRMED_WATCHES: usize = 256;
/// A stream that fails after this duration is reopened without a delay.
const BACKOFF_RESET_AFTER: Duration = Duration::from_secs(2);

/// The watch id and the first key of a group of holders whose watch has been created.
type CreatedGroup = (u64, Arc<[u8]>);

/// Opens the stream once a watch is requested, and reopens it after each failure.
pub(super) async fn run_watcher(state: Arc<SessionState>) {
    let watch_requested = state.tickets.lock().watch_requested.clone();
    let mut backoff = create_backoff();
    loop {
        let first_watch =
            wait_for(&watch_requested, || pop_first_watch(&mut state.tickets.lock())).await;
        let started_at = Instant::now();
        let Err(error) = run_stream(&state, first_watch, &watch_requested).await;
        tracing::debug!(%error, "the etcd watch stream ended; reopening the stream");
        state.tickets.lock().restart_watches(&error);
        if started_at.elapsed() > BACKOFF_RESET_AFTER {
            backoff = create_backoff();
        } else {
            sleep(backoff.next().unwrap_or(BACKOFF_RESET_AFTER)).await;
        }
    }
}

/// Discards requests up to the first `Create` of a watch that is not cancelled, and returns that
/// watch's id and target.
fn pop_first_watch(tickets: &mut Tickets) -> Option<(u64, WatchTarget)> {
    loop {
        if let WatchRequest::Create(watch_id) = tickets.pop_watch_request()?
            && let Some(target) = tickets.get_watch_target(watch_id)
        {
            return Some((watch_id, target));
        }
    }
}

async fn run_stream(
    state: &SessionState,
    (first_id, first_target): (u64, WatchTarget),
    sender_wakeup: &Notify,
) -> Result<Infallible> {
    let connection = &*state.cluster.get_connection().await?;
    let mut numbers = WatchNumbers::default();
    let (key, options) = &build_watch_arguments(numbers.assign_number(first_id), &first_target);
    let open_stream = |client: WatchClient| async move {
        let mut client = client.max_decoding_message_size(usize::MAX);
        client.watch(key.as_slice(), Some(options.clone())).await
    };
    let (requests, responses) = connection
        .send_rpc(state.cluster.request_timeout, |it| open_stream(it.client.watch_client()))
        .await?
        .split();
    let stream = WatchStream { state, connection, numbers: Mutex::new(numbers), sender_wakeup };
    let (created_sender, created_receiver) = mpsc::unbounded_channel();
    let (group_sender, group_receiver) = mpsc::unbounded_channel();
    let idle_check = async {
        loop {
            sleep(IDLE_CHECK_INTERVAL).await;
            state.tickets.lock().unwatch_idle_queues();
        }
    };
    tokio::select! {
        biased;
        failure = connection.wait_for_failure() => Err(failure.error),
        result = stream.receive_responses(responses, created_sender) => result,
        result = stream.send_requests(requests) => result,
        result = stream.read_created_watches(created_receiver, group_sender) => result,
        result = stream.verify_groups(group_receiver) => result,
        result = idle_check => result,
    }
}

/// Maps the session's watch ids to the numbers of the watches on one stream.
#[derive(Default)]
struct WatchNumbers {
    next_number: i64,
    numbers_by_id: ShrinkingMap<u64, i64>,
    ids_by_number: ShrinkingMap<i64, u64>,
    /// The watches whose creation has no response yet.
    unconfirmed: BTreeSet<i64>,
}

impl WatchNumbers {
    fn assign_number(&mut self, watch_id: u64) -> i64 {
        let number = self.next_number;
        self.next_number += 1;
        self.numbers_by_id.insert(watch_id, number);
        self.ids_by_number.insert(number, watch_id);
        self.unconfirmed.insert(number);
        number
    }

    /// Returns `None` if `watch_id` was never requested on this stream.
    fn remove_watch(&mut self, watch_id: u64) -> Option<i64> {
        let number = self.numbers_by_id.remove(&watch_id)?;
        self.ids_by_number.remove(&number);
        Some(number)
    }

    fn list_unconfirmed_ids(&self) -> Vec<u64> {
        self.unconfirmed.iter().filter_map(|it| self.ids_by_number.get(it).copied()).collect()
    }
}

struct WatchStream<'a> {
    state: &'a SessionState,
    connection: &'a Connection,
    numbers: Mutex<WatchNumbers>,
    sender_wakeup: &'a Notify,
}

impl WatchStream<'_> {
    async fn send_requests(&self, mut requests: WatchRequestSender) -> Result<Infallible> {
        let tickets = &self.state.tickets;
        let pop_request = || {
            let has_capacity = self.numbers.lock().unconfirmed.len() < MAX_UNCONFIRMED_WATCHES;
            has_capacity.then(|| tickets.lock().pop_watch_request()).flatten()
        };
        loop {
            let result = match wait_for(self.sender_wakeup, pop_request).await {
                WatchRequest::Cancel(watch_id) => {
                    let Some(number) = self.numbers.lock().remove_watch(watch_id) else { continue };
                    requests.cancel(number).await
                }
                WatchRequest::Create(watch_id) => {
                    let Some(target) = tickets.lock().get_watch_target(watch_id) else { continue };
                    let number = self.numbers.lock().assign_number(watch_id);
                    let (key, options) = build_watch_arguments(number, &target);
                    requests.watch(key, Some(options)).await
                }
            };
            result.map_err(|error| {
                Error::unavailable(format!("cannot send a watch request to etcd: {error}"))
                    .with_source(ClientError(error))
            })?;
        }
    }

    async fn receive_responses(
        &self,
        mut responses: WatchResponseStream,
        created_ids: mpsc::UnboundedSender<u64>,
    ) -> Result<Infallible> {
        let tickets = &self.state.tickets;
        loop {
            let response =
                responses.message().await.map_err(|it| self.connection.classify_error(it))?;
            let response = response.ok_or_else(|| self.create_closed_error())?;
            self.connection.record_response();
            let number = response.watch_id();
            if response.created() && response.canceled() {
                // A rejection has no number, and `grpc-proxy` would misnumber later watches.
                let watch_ids = self.numbers.lock().list_unconfirmed_ids();
                return self.handle_cancellation(watch_ids, response.cancel_reason()).await;
            }
            if response.created() || response.canceled() {
                self.numbers.lock().unconfirmed.remove(&number);
                self.sender_wakeup.notify_waiters();
            }
            let Some(watch_id) = self.numbers.lock().ids_by_number.get(&number).copied() else {
                continue;
            };
            if response.canceled() {
                return self.handle_cancellation(vec![watch_id], response.cancel_reason()).await;
            } else if !response.created() {
                tickets.lock().apply_events(watch_id, response.events());
            } else {
                // A proxy's header does not give the start of the watch that it shares.
                let header = response.header().filter(|_| !self.connection.may_be_proxy());
                let start_revision = header.map_or(i64::MAX, ResponseHeader::revision);
                let create_signal = || WatchSignal::Created { start_revision };
                if !tickets.lock().signal_subscriber(watch_id, create_signal) {
                    let _ = created_ids.send(watch_id);
                }
            }
            // A burst of events must not delay renewals.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Ends the stream after etcd cancelled one of `watch_ids`. The stream's auth token may have
    /// expired. A read either refreshes the token for the next stream, or confirms that the user
    /// has no permission.
    async fn handle_cancellation(&self, watch_ids: Vec<u64>, reason: &str) -> Result<Infallible> {
        for watch_id in watch_ids {
            let Some(target) = self.state.tickets.lock().get_watch_target(watch_id) else {
                continue;
            };
            let WatchRange { key, end_key, .. } = get_watch_range(&target);
            let options = GetOptions::new().with_count_only().with_range(end_key);
            if let Err(failure) = self.state.cluster.read_range(&key, options).await {
                let failure = failure.with_key_prefix(&String::from_utf8_lossy(&key));
                handle_read_error(self.state, watch_id, failure)?;
            }
        }
        Err(Error::unavailable(format_args!("etcd cancelled a watch: {reason:?}")))
    }

    /// Reads the target of each watch in `created_ids`, or passes it to `groups`.
    async fn read_created_watches(
        &self,
        mut created_ids: mpsc::UnboundedReceiver<u64>,
        groups: mpsc::UnboundedSender<CreatedGroup>,
    ) -> Result<Infallible> {
        let mut watch_ids = Vec::new();
        while created_ids.recv_many(&mut watch_ids, MAX_TXN_OPERATIONS).await > 0 {
            self.read_targets(std::mem::take(&mut watch_ids), &groups).await?;
        }
        Err(self.create_closed_error())
    }

    async fn read_targets(
        &self,
        watch_ids: Vec<u64>,
        groups: &mpsc::UnboundedSender<CreatedGroup>,
    ) -> Result<()> {
        let (mut queue_loads, mut holder_reads) = (Vec::new(), Vec::new());
        for id in watch_ids {
            match self.state.tickets.lock().get_watch_target(id) {
                Some(WatchTarget::Queue(queue_id)) => {
                    queue_loads.push(self.load_queue(id, queue_id))
                }
                Some(WatchTarget::HolderKey(key)) => {
                    holder_reads.push((id, Request::Get(key.into())))
                }
                Some(WatchTarget::HolderGroup(range)) => drop(groups.send((id, range.key))),
                Some(WatchTarget::Subscriber(_)) | None => {}
            }
        }
        tokio::try_join!(try_join_all(queue_loads), verify_holders(self.state, &holder_reads))?;
        let mut tickets = self.state.tickets.lock();
        holder_reads.iter().for_each(|(id, _)| _ = tickets.interrupted_watch_ids.remove(id));
        Ok(())
    }

    /// Splits each of `groups` in which a key is already deleted.
    /// One request is in flight at a time, so that renewals, releases and waiters are not delayed.
    async fn verify_groups(
        &self,
        mut groups: mpsc::UnboundedReceiver<CreatedGroup>,
    ) -> Result<Infallible> {
        while let Some((watch_id, first_key)) = groups.recv().await {
            let conditions = self.state.tickets.lock().list_group_conditions(watch_id);
            match check_conditions(&self.state.cluster, conditions, &first_key).await {
                Ok(true) => {}
                Ok(false) => _ = self.state.tickets.lock().split_holder_group(watch_id),
                Err(failure) => handle_read_error(self.state, watch_id, failure)?,
            }
        }
        Err(self.create_closed_error())
    }

    async fn load_queue(&self, watch_id: u64, queue_id: QueueId) -> Result<()> {
        match read_queue(&self.state.cluster, &queue_id).await {
            Ok((keys, revision)) => self.state.tickets.lock().load_queue(watch_id, &keys, revision),
            Err(failure) => handle_read_error(self.state, watch_id, failure)?,
        }
        Ok(())
    }

    fn create_closed_error(&self) -> Error {
        Error::unavailable(format_args!("{} closed the watch stream", self.connection.member()))
    }
}

/// Reads the held keys whose watches ended with a stream and are not restored yet, up to one
/// transaction of them. A renewal would otherwise extend the validity of a key that was deleted
/// while no watch existed.
pub(super) async fn verify_unwatched_holders(state: &SessionState) -> Result<()> {
    let reads: Vec<_> = {
        let tickets = state.tickets.lock();
        let build_read = |&watch_id| match tickets.get_watch_target(watch_id)? {
            WatchTarget::HolderKey(key) => Some((watch_id, Request::Get(key.into()))),
            _ => None,
        };
        tickets
            .interrupted_watch_ids
            .iter()
            .filter_map(build_read)
            .take(MAX_TXN_OPERATIONS)
            .collect()
    };
    verify_holders(state, &reads).await
}

async fn verify_holders(state: &SessionState, reads: &[(u64, Request)]) -> Result<()> {
    if reads.is_empty() {
        return Ok(());
    }
    let requests: Vec<_> = reads.iter().map(|(_, request)| request).collect();
    for (&(watch_id, _), result) in reads.iter().zip(send_batch(state, &requests).await) {
        match result {
            Ok(response) => {
                let stored = response.range.as_ref().and_then(|range| range.kvs().first());
                state.tickets.lock().verify_holder(watch_id, stored);
            }
            Err(failure) => handle_read_error(state, watch_id, failure)?,
        }
    }
    Ok(())
}

/// Rejects the watch on `PermissionDenied`. Returns any other error.
fn handle_read_error(state: &SessionState, watch_id: u64, failure: RequestError) -> Result<()> {
    if failure.class != ErrorClass::PermissionDenied {
        return Err(failure.error);
    }
    state.tickets.lock().reject_watch(watch_id, &failure.error);
    Ok(())
}

fn get_watch_range(target: &WatchTarget) -> WatchRange {
    match target {
        WatchTarget::Queue(queue_id) => {
            let key = layout::format_queue_prefix(queue_id).as_bytes().into();
            WatchRange::for_prefix(key, true)
        }
        WatchTarget::HolderKey(key) => WatchRange::for_key(key.clone().into(), false),
        WatchTarget::HolderGroup(range) | WatchTarget::Subscriber(range) => range.clone(),
    }
}

/// Returns the first key to watch, and the options.
fn build_watch_arguments(number: i64, target: &WatchTarget) -> (Vec<u8>, WatchOptions) {
    let WatchRange { key, end_key, includes_puts } = get_watch_range(target);
    let filters = Vec::from_iter((!includes_puts).then_some(WatchFilterType::NoPut));
    let options = WatchOptions::new().with_watch_id(number).with_filters(filters);
    (key.to_vec(), options.with_range(end_key))
}
