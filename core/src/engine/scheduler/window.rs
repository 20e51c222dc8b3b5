//! The bound on the bytes in flight, which follows the measured latency.
//!
//! Each class has a baseline: its latency without queueing. The window grows until the mean latency
//! reaches a multiple of the baselines, so that the store is busy but its queues stay shorter than
//! one round trip.

use std::time::Duration;

use super::class::WorkClass;
use crate::config::Settings;
use crate::os::clock::BootInstant;

/// The cost of a request in addition to its key. A bound in bytes is thus also a bound in count.
pub(super) const REQUEST_OVERHEAD_BYTES: usize = 256;
pub(super) const MIN_WINDOW_BYTES: usize = 16 * REQUEST_OVERHEAD_BYTES;
pub(super) const INITIAL_WINDOW_BYTES: usize = 384 * REQUEST_OVERHEAD_BYTES;
pub(super) const MAX_WINDOW_BYTES: usize = 2048 * REQUEST_OVERHEAD_BYTES;
/// The target latency is `TARGET_FACTOR` times the baseline, plus `TARGET_MARGIN_SECONDS`.
const TARGET_FACTOR: f64 = 1.75;
/// The most that `TARGET_FACTOR` adds, since every release waits behind that queue.
const MAX_QUEUE_SECONDS: f64 = 0.25;
/// Above the scheduling jitter of a busy host, which would otherwise count as congestion.
const TARGET_MARGIN_SECONDS: f64 = 0.025;
/// The target factor for acquires whose baseline is close to `attempt_timeout`.
const MIN_TARGET_FACTOR: f64 = 1.25;
/// The lowest cap on a target, so that short timeouts do not keep the window at its minimum.
const MIN_TARGET_CAP: Duration = Duration::from_secs(1);
/// For this long after congestion, a window that is not full does not grow.
const CONGESTION_MEMORY: Duration = Duration::from_secs(30);
/// That of a claim on etcd.
const MAX_ROUND_TRIPS_PER_REQUEST: f64 = 3.0;
/// The number of samples from which an interval's mean latency may lower a baseline.
const MIN_BASELINE_SAMPLES: u32 = 4;
/// A full window keeps the latency at its target, which would hide a baseline that is too high. So
/// after this many intervals with a full window, one interval has a third of its size.
const INTERVALS_PER_PROBE: u32 = 16;

pub(super) struct Sample {
    pub class: WorkClass,
    pub cost_bytes: usize,
    /// The bytes in flight when the request was sent.
    pub bytes_ahead: usize,
    pub sent_at: BootInstant,
    pub is_success: bool,
    /// True if at most `MIN_WINDOW_BYTES` were in flight at both the request and the response.
    pub is_unloaded: bool,
}

#[derive(Default)]
struct SuccessTotals {
    count: u32,
    latency_seconds: f64,
    bytes_ahead: usize,
}

impl SuccessTotals {
    fn lower_baseline(&self, baseline_seconds: &mut f64) {
        if self.count >= MIN_BASELINE_SAMPLES {
            *baseline_seconds = baseline_seconds.min(self.latency_seconds / f64::from(self.count));
        }
    }
}

/// The samples of the requests that were sent since the last adjustment.
#[derive(Default)]
struct Interval {
    started_at: BootInstant,
    first_sample_at: Option<BootInstant>,
    sample_count: u32,
    total_bytes: usize,
    max_latency: Duration,
    /// The sum of each sample's latency divided by its target.
    total_load: f64,
    successes: [SuccessTotals; WorkClass::COUNT],
    was_window_full: bool,
}

/// The interval in which a class began to exceed its target.
struct CongestionStart {
    bytes_ahead: usize,
    latency_seconds: f64,
    /// The first latency that did not fall with the window. One may be due to a stall.
    suspect_latency_seconds: Option<f64>,
}

pub(super) struct Window {
    size_bytes: usize,
    previous_load: f64,
    congested_at: Option<BootInstant>,
    full_interval_count: u32,
    /// The size to restore, while the window is reduced to measure the baselines.
    size_before_probe: Option<usize>,
    baseline_seconds: [Option<f64>; WorkClass::COUNT],
    max_target_seconds: f64,
    max_acquire_target_seconds: f64,
    interval: Interval,
    congestion_starts: [Option<CongestionStart>; WorkClass::COUNT],
}

impl Window {
    pub fn new(settings: &Settings) -> Self {
        let get_cap = |timeout: Duration| (timeout / 2).max(MIN_TARGET_CAP).as_secs_f64();
        Self {
            size_bytes: INITIAL_WINDOW_BYTES,
            previous_load: 0.0,
            congested_at: None,
            full_interval_count: 0,
            size_before_probe: None,
            baseline_seconds: Default::default(),
            max_target_seconds: get_cap(settings.connect_timeout.max(settings.attempt_timeout)),
            max_acquire_target_seconds: get_cap(settings.attempt_timeout),
            interval: Interval::default(),
            congestion_starts: Default::default(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Records that a request waits because of the window. Only a full window grows past its
    /// initial size.
    pub fn mark_full(&mut self) {
        self.interval.was_window_full = true;
    }

    pub fn record_sample(&mut self, sample: &Sample, now: BootInstant) {
        let (index, latency) = (sample.class as usize, (now - sample.sent_at).as_secs_f64());
        if sample.is_success {
            let initial_baseline = match (sample.class, self.baseline_seconds[index]) {
                // One round trip, so no other class is faster. `latency` may include queueing.
                (WorkClass::Release | WorkClass::Withdrawal, None) => {
                    self.baseline_seconds.iter().flatten().copied().fold(latency, f64::min)
                }
                _ => latency,
            };
            let baseline = self.baseline_seconds[index].get_or_insert(initial_baseline);
            if sample.is_unloaded {
                // A first sample may include set-up, so the baseline falls faster than it rises. A
                // store can reply to a ticket's operation without a round trip.
                let weight = match WorkClass::TICKET_CLASSES.contains(&sample.class) {
                    _ if latency >= *baseline => 0.25,
                    true => 0.5,
                    false => 1.0,
                };
                *baseline += weight * (latency - *baseline);
            }
        }
        let target = self.compute_target_seconds(sample.class);
        let interval = &mut self.interval;
        // A fast failure, such as a refused connection, does not show that the link has capacity.
        if sample.sent_at < interval.started_at || (!sample.is_success && latency <= target) {
            return;
        }
        // After a reduction, a request in its class's reserved share still waits behind the
        // previous window. Its latency would be attributed to the new size.
        if sample.bytes_ahead > 2 * self.size_bytes {
            return;
        }
        interval.sample_count += 1;
        interval.total_bytes += sample.cost_bytes;
        interval.total_load += latency / target;
        if sample.is_success {
            let totals = &mut interval.successes[index];
            totals.count += 1;
            totals.latency_seconds += latency;
            totals.bytes_ahead += sample.bytes_ahead;
        }
        let duration = now - *interval.first_sample_at.get_or_insert(now);
        interval.max_latency = interval.max_latency.max(now - sample.sent_at);
        if interval.total_bytes >= self.size_bytes || duration > interval.max_latency {
            let next_interval = Interval { started_at: now, ..Interval::default() };
            let interval = std::mem::replace(interval, next_interval);
            match self.size_before_probe.take() {
                Some(size_bytes) => self.finish_probe(&interval, size_bytes),
                None => self.adjust_size(&interval),
            }
        }
    }

    /// Lowers the baselines to the latencies of `interval`, and the window in proportion.
    fn finish_probe(&mut self, interval: &Interval, size_bytes: usize) {
        let sum_targets = |window: &Self| -> f64 {
            let classes = WorkClass::ALL.into_iter().zip(&interval.successes);
            classes
                .map(|(class, it)| window.compute_target_seconds(class) * f64::from(it.count))
                .sum()
        };
        let previous_targets = sum_targets(self);
        for (baseline, totals) in self.baseline_seconds.iter_mut().zip(&interval.successes) {
            baseline.iter_mut().for_each(|baseline| totals.lower_baseline(baseline));
        }
        let factor =
            if previous_targets > 0.0 { sum_targets(self) / previous_targets } else { 1.0 };
        self.size_bytes = ((size_bytes as f64 * factor) as usize).max(self.size_bytes);
    }

    fn compute_target_seconds(&self, class: WorkClass) -> f64 {
        let Some(baseline) = self.baseline_seconds[class as usize] else {
            return self.max_acquire_target_seconds;
        };
        // A release is one round trip, so it shows a slower route to the classes that were idle.
        let release_baseline = self.baseline_seconds[WorkClass::Release as usize];
        let baseline = baseline.max(release_baseline.unwrap_or_default());
        let queue_seconds = ((TARGET_FACTOR - 1.0) * baseline).min(MAX_QUEUE_SECONDS);
        let target =
            (baseline + queue_seconds + TARGET_MARGIN_SECONDS).min(self.max_target_seconds);
        match class {
            WorkClass::Acquire => {
                target.min(self.max_acquire_target_seconds.max(MIN_TARGET_FACTOR * baseline))
            }
            _ => target,
        }
    }

    fn adjust_size(&mut self, interval: &Interval) {
        let load = interval.total_load / f64::from(interval.sample_count);
        // One interval of small requests must not double a window that large requests then fill.
        let previous_load = std::mem::replace(&mut self.previous_load, load);
        let factor = load.max(previous_load.clamp(0.5, 1.0)).recip();
        if load > 1.0 && interval.was_window_full {
            self.congested_at = Some(interval.started_at);
        }
        self.congested_at.take_if(|at| interval.started_at - *at > CONGESTION_MEMORY);
        let mut min_size = MIN_WINDOW_BYTES;
        for (class, totals) in WorkClass::ALL.into_iter().zip(&interval.successes) {
            if totals.count > 0 {
                let restored_size = self.update_baseline(class, totals);
                min_size = min_size.max(restored_size.unwrap_or_default());
            }
        }
        // The first few responses have not waited behind the rest of the window.
        let is_representative = interval.total_bytes >= self.size_bytes / 4;
        let max_size = match interval.was_window_full && is_representative {
            true => MAX_WINDOW_BYTES,
            false if self.congested_at.is_some() && !interval.was_window_full => self.size_bytes,
            false => self.size_bytes.max(INITIAL_WINDOW_BYTES),
        };
        self.size_bytes = ((self.size_bytes as f64 * factor) as usize).min(max_size).max(min_size);
        self.full_interval_count += u32::from(interval.was_window_full);
        if self.full_interval_count == INTERVALS_PER_PROBE {
            (self.full_interval_count, self.size_before_probe) = (0, Some(self.size_bytes));
            self.size_bytes = MIN_WINDOW_BYTES.max(self.size_bytes / 3);
        }
    }

    /// Applies the `totals` of one interval. If the baseline of `class` has proved too low,
    /// replaces it and returns the window size to restore.
    fn update_baseline(&mut self, class: WorkClass, totals: &SuccessTotals) -> Option<usize> {
        let mean_latency = totals.latency_seconds / f64::from(totals.count);
        let mean_bytes_ahead = totals.bytes_ahead / totals.count as usize;
        let is_congested = mean_latency > self.compute_target_seconds(class);
        let baseline = self.baseline_seconds[class as usize].as_mut()?;
        let congestion_start = &mut self.congestion_starts[class as usize];
        if !is_congested {
            totals.lower_baseline(baseline);
            *congestion_start = None;
            return None;
        }
        // A latency that falls with the window was caused by it, so the comparison restarts.
        let Some(start) =
            congestion_start.as_mut().filter(|start| mean_latency >= 0.8 * start.latency_seconds)
        else {
            *congestion_start = Some(CongestionStart {
                bytes_ahead: mean_bytes_ahead,
                latency_seconds: mean_latency,
                suspect_latency_seconds: None,
            });
            return None;
        };
        let start_bytes = start.bytes_ahead;
        if mean_bytes_ahead > start_bytes / 2 && self.size_bytes > MIN_WINDOW_BYTES {
            return None;
        }
        // Halving the bytes in flight has not lowered the latency, so this client's queues are not its
        // cause: the route, the server or the mix of requests has changed.
        let mean_latency = start.suspect_latency_seconds.replace(mean_latency)?.min(mean_latency);
        (*baseline, *congestion_start) = (mean_latency, None);
        // Every class takes at least one round trip, so the others need not each find this out.
        let round_trip = match class {
            WorkClass::Release | WorkClass::Withdrawal => mean_latency,
            _ => mean_latency / MAX_ROUND_TRIPS_PER_REQUEST,
        };
        self.baseline_seconds.iter_mut().flatten().for_each(|it| *it = it.max(round_trip));
        (self.previous_load, self.congested_at) = (0.0, None);
        Some(start_bytes.min(INITIAL_WINDOW_BYTES))
    }
}
