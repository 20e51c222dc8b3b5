//! Decides when a queued request is rejected with `Limit`.
//!
//! Without rejections, every request of a sustained overload would be sent just before its
//! deadline, and none would complete. An outage is not an overload: its requests stay queued.

use std::time::Duration;

use super::class::WorkClass;
use crate::config::Settings;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::request::MAX_DURATION;
use crate::os::clock::BootInstant;
use crate::runtime::Runtime;

/// The shortest time without a successful response that counts as an outage.
const MIN_OUTAGE_DURATION: Duration = Duration::from_secs(1);
/// A class is in overload for this long after each rejection.
const OVERLOAD_DURATION: Duration = Duration::from_secs(1);
/// With fewer requests of a class queued, a delay is due to a slow store and starts no overload.
const MIN_OVERLOAD_BACKLOG: usize = 64;
/// A shorter backlog of the runtime is a burst or a scheduling delay, whatever the timeouts.
const MIN_REJECTED_BACKLOG: Duration = Duration::from_millis(500);

/// The time limit of one request.
#[derive(Clone, Copy)]
pub(in crate::engine) struct TimeBudget {
    pub(super) class: WorkClass,
    started_at: BootInstant,
    time_limit: Duration,
    /// The part of `time_limit` that the client's settings allow for an attempt. The rest is the
    /// caller's own timeout, which the request may spend in the queue.
    attempt_time: Duration,
    /// A retry never fails with `Limit`, but can still fail in an outage.
    pub(super) is_retry: bool,
}

impl TimeBudget {
    pub fn new(class: WorkClass, time_limit: Duration, settings: &Settings) -> Self {
        let time_limit = time_limit.min(MAX_DURATION);
        let attempt_time = time_limit.min(match class {
            WorkClass::Acquire => settings.attempt_timeout,
            _ => settings.connect_timeout,
        });
        Self { class, started_at: BootInstant::now(), time_limit, attempt_time, is_retry: false }
    }

    pub fn with_retry_flag(self, is_retry: bool) -> Self {
        Self { is_retry, ..self }
    }

    fn get_check_interval(&self) -> Duration {
        (self.attempt_time / 20).max(Duration::from_millis(1))
    }

    /// Returns the time in the queue before which the request is never rejected.
    pub fn get_min_queue_time(&self) -> Duration {
        self.time_limit - self.attempt_time + self.get_check_interval()
    }

    /// Returns the time in the queue that still leaves enough time for a request of `latency`.
    fn compute_max_queue_time(&self, latency: Duration, is_overloaded: bool) -> Duration {
        let min_reserve = match self.class {
            WorkClass::Acquire => self.attempt_time / 4,
            _ => self.attempt_time / 5 * 3,
        };
        let mut queue_time = self.attempt_time.saturating_sub(min_reserve.max(latency * 3 / 2));
        if is_overloaded {
            // The arrivals of one `latency` suffice to refill the window.
            queue_time = queue_time.min(latency);
        }
        (self.time_limit - self.attempt_time + queue_time).max(self.get_min_queue_time())
    }
}

#[derive(Default)]
pub(super) struct LoadShedder {
    /// For each class, a moving average of the latency of its successes.
    latencies: [Duration; WorkClass::COUNT],
    overloaded_until: [BootInstant; WorkClass::COUNT],
    /// The start of the current wait for a successful response.
    awaiting_since: Option<BootInstant>,
    last_success_at: BootInstant,
    last_failure_at: BootInstant,
    /// The end of the last outage. Queue time counts from then.
    recovered_at: BootInstant,
}

impl LoadShedder {
    pub fn record_request(&mut self, now: BootInstant) {
        self.awaiting_since.get_or_insert(now);
    }

    pub fn record_success(&mut self, class: WorkClass, sent_at: BootInstant, now: BootInstant) {
        if self.is_in_outage(class, now) {
            self.recovered_at = now;
        }
        (self.last_success_at, self.awaiting_since) = (now, Some(now));
        if sent_at >= self.recovered_at {
            let latency = &mut self.latencies[class as usize];
            *latency = match latency.is_zero() {
                true => now - sent_at,
                false => (*latency * 7 + (now - sent_at)) / 8,
            };
        }
    }

    pub fn record_failure(&mut self, now: BootInstant) {
        self.last_failure_at = now;
    }

    /// Records that nothing is in flight, and that the last request did not fail.
    pub fn record_idle(&mut self) {
        self.awaiting_since = None;
    }

    /// Returns the time until a queued request is expected to reach its limit. Polling a large
    /// backlog more often would delay renewals, which run on the same thread.
    pub fn compute_check_delay(&self, budget: &TimeBudget, now: BootInstant) -> Duration {
        let index = budget.class as usize;
        let is_overloaded = now < self.overloaded_until[index];
        let max_queue_time = budget.compute_max_queue_time(self.latencies[index], is_overloaded);
        (budget.started_at + max_queue_time - now).max(budget.get_check_interval())
    }

    /// Returns true if a class of higher priority than `class` is in overload.
    pub fn is_overloaded_above(&self, class: WorkClass, now: BootInstant) -> bool {
        self.overloaded_until[..class as usize].iter().any(|&until| now < until)
    }

    fn is_in_outage(&self, class: WorkClass, now: BootInstant) -> bool {
        let threshold = MIN_OUTAGE_DURATION.max(2 * self.latencies[class as usize]);
        self.awaiting_since.is_some_and(|since| now - since > threshold)
    }

    /// Returns `Limit` if a request that is still queued can no longer finish within `budget`,
    /// although the store completes other requests. Returns `Unavailable` if a listing's time limit has
    /// passed while other requests failed.
    pub fn check_queue_time(
        &mut self,
        budget: &TimeBudget,
        queued_count: usize,
        now: BootInstant,
    ) -> Result<()> {
        let (class, index, started_at) = (budget.class, budget.class as usize, budget.started_at);
        if self.last_success_at <= started_at || self.is_in_outage(class, now) {
            // Other classes have a deadline of their own.
            if class == WorkClass::Listing
                && now - started_at > budget.time_limit
                && self.last_failure_at > started_at
            {
                return Err(Error::unavailable(
                    "the requests that were queued earlier have failed",
                ));
            }
            return Ok(());
        }
        if budget.is_retry {
            return Ok(());
        }
        let is_overloaded = now < self.overloaded_until[index];
        if !is_overloaded && class != WorkClass::Listing && queued_count < MIN_OVERLOAD_BACKLOG {
            return Ok(());
        }
        let queue_time = now - started_at.max(self.recovered_at);
        if queue_time < budget.compute_max_queue_time(self.latencies[index], is_overloaded) {
            return Ok(());
        }
        self.overloaded_until[index] = now + OVERLOAD_DURATION;
        let millis = queue_time.as_millis();
        Err(create_overload_error(class, format_args!("this call was queued for {millis} ms")))
    }
}

/// Returns `Limit` if the runtime's backlog has lasted too long for a call with `time_limit`.
///
/// This check runs on the caller's thread. The scheduler's checks run on the runtime, and so cannot
/// shed load when the runtime's thread is the bottleneck.
pub(in crate::engine) fn check_backlog(
    runtime: &Runtime,
    settings: &Settings,
    class: WorkClass,
    time_limit: Duration,
) -> Result<()> {
    let Some(duration) = runtime.measure_backlog() else { return Ok(()) };
    let TimeBudget { time_limit, attempt_time, .. } = TimeBudget::new(class, time_limit, settings);
    if duration <= (time_limit - attempt_time / 4 * 3).max(MIN_REJECTED_BACKLOG) {
        return Ok(());
    }
    let millis = duration.as_millis();
    let cause = format_args!("Lockspan's I/O thread has had a backlog for {millis} ms");
    Err(create_overload_error(class, cause))
}

pub(super) fn create_overload_error(class: WorkClass, cause: std::fmt::Arguments<'_>) -> Error {
    let name = class.get_rejectable_name().unwrap_or("calls");
    let message = format_args!(
        "this client makes {name} faster than the store completes them: {cause}; lower their rate or concurrency"
    );
    Error::new(ErrorKind::Limit, message)
}
