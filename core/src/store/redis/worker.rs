//! The task that sends one primary's requests.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use super::batch::Batch;
use super::primary::{MAX_BATCHES_IN_FLIGHT, Primary};
use super::primary_connection::PrimaryConnection;
use super::request::Request;
use super::state::SessionState;

pub(super) async fn run_worker(session: Arc<SessionState>, primary: Arc<Primary>) {
    let tickets = &session.tickets;
    while !primary.worker_stopped.initialized() {
        if primary.is_idle() {
            tokio::select! {
                () = primary.request_added.notified() => continue,
                _ = primary.worker_stopped.wait() => break,
            }
        }
        match session.get_connection(&primary).await {
            Ok(connection) => send_batches(&session, &primary, &connection).await,
            Err(_) if primary.worker_stopped.initialized() => {}
            Err(error) => {
                for request in primary.take_all_requests() {
                    tickets.fail_request(request, &error);
                }
            }
        }
    }
    primary.take_all_requests().into_iter().for_each(|request| tickets.submit_request(request));
}

/// Runs until `connection` closes, or must be verified because it is stale.
/// Responses are applied in sending order, which is the order in
/// which the server ran the batches.
async fn send_batches(
    session: &SessionState,
    primary: &Primary,
    connection: &Arc<PrimaryConnection>,
) {
    let renewal_slack = session.context.config.get_renewal_slack();
    let mut in_flight = VecDeque::new();
    let mut closed = pin!(connection.wait_until_closed());
    // Requests that had no effect. No new request is sent while `retries` is non-empty.
    let mut retries: Vec<Request> = Vec::new();
    loop {
        if in_flight.is_empty() {
            if connection.needs_new_probe() {
                connection.close();
            }
            primary.requeue_requests(&mut retries);
            if connection.is_closed() || (!primary.is_idle() && connection.raw.is_stale()) {
                return;
            }
        }
        while in_flight.len() < MAX_BATCHES_IN_FLIGHT
            && retries.is_empty()
            && !connection.is_closed()
            && !primary.is_idle()
        {
            // With two batches in flight, the client and the server work at the same time. With
            // replicas, a second batch would add a `WAIT`.
            let can_split = || in_flight.is_empty() && !connection.awaits_replicas();
            let requests = primary.take_batch(renewal_slack, can_split);
            in_flight
                .push_back(Box::pin(Batch::new(session, connection, requests).send_commands()));
        }
        let is_idle = in_flight.is_empty();
        let oldest_response = poll_fn(|context| {
            in_flight.front_mut().map_or(Poll::Pending, |it| it.as_mut().poll(context))
        });
        tokio::select! {
            biased;
            (batch, response) = oldest_response => {
                in_flight.pop_front();
                batch.apply_response(response, &mut retries);
            }
            () = primary.request_added.notified() => {}
            () = &mut closed, if is_idle => return,
        }
    }
}
