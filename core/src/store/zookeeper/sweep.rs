//! Decides when a client deletes expired records. A sweep lists and reads the whole directory, and
//! ZooKeeper returns a listing as one response, which delays every request behind it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

use crate::os::clock::BootInstant;
use crate::os::sync::Mutex;

const MIN_CALLS_PER_SWEEP: u32 = 16;
/// A sweep of fewer records is cheap, so it is never deferred.
const MIN_DEFERRED_RECORD_COUNT: u32 = 256;
/// A larger directory is swept only if one record in this many may have expired.
const MAX_RECORDS_READ_PER_DELETION: u32 = 8;
const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// Bounds the wait for the records that other clients have created since the last sweep.
const MAX_DEFERRAL: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct SweepSchedule {
    /// Concurrent sweeps would read and delete the same nodes.
    running_lock: Arc<AsyncMutex<()>>,
    known_records: Mutex<KnownRecords>,
}

/// The records that this client has read in its last sweep, or created since.
#[derive(Default)]
struct KnownRecords {
    earliest_expiry: BootInstant,
    /// Bounds the deferral, since the counts include records that were removed early.
    deferred_until: BootInstant,
    /// The number of records by the start of the second in which they expire.
    counts_by_expiry: BTreeMap<BootInstant, u32>,
}

impl KnownRecords {
    /// A record that is not known to be live may have expired.
    fn is_sweep_worthwhile(&self, record_count: u32, now: BootInstant) -> bool {
        let count_live = || self.counts_by_expiry.range(now..).map(|(_, count)| count).sum::<u32>();
        record_count < MIN_DEFERRED_RECORD_COUNT
            || now >= self.deferred_until
            || now >= self.earliest_expiry
                && count_live() <= record_count - record_count / MAX_RECORDS_READ_PER_DELETION
    }
}

impl SweepSchedule {
    /// Returns a guard for the duration of a sweep, if one of `call_counts` makes a sweep due.
    pub fn try_start_sweep(
        &self,
        call_counts: [u32; 2],
        record_count: u32,
    ) -> Option<OwnedMutexGuard<()>> {
        let (mut known_records, now) = (self.known_records.lock(), BootInstant::now());
        if !call_counts.iter().any(|&count| is_sweep_due(count, record_count))
            || !known_records.is_sweep_worthwhile(record_count, now)
        {
            return None;
        }
        let guard = self.running_lock.clone().try_lock_owned().ok()?;
        let deferred_until = now + MAX_DEFERRAL;
        *known_records =
            KnownRecords { earliest_expiry: deferred_until, deferred_until, ..Default::default() };
        Some(guard)
    }

    /// Notes a record that expires after `remaining`, or never.
    pub fn record_expiry(&self, remaining: Option<Duration>) {
        let (mut known_records, now) = (self.known_records.lock(), BootInstant::now());
        let KnownRecords { earliest_expiry, counts_by_expiry, .. } = &mut *known_records;
        let expiry = now + remaining.unwrap_or(MAX_DEFERRAL).min(MAX_DEFERRAL);
        *earliest_expiry = expiry.min(*earliest_expiry);
        *counts_by_expiry
            .entry(BootInstant(expiry.0 - expiry.0 % NANOS_PER_SECOND))
            .or_default() += 1;
        while counts_by_expiry.first_key_value().is_some_and(|(&expiry, _)| expiry < now) {
            counts_by_expiry.pop_first();
        }
    }
}

/// `call_count` is the directory's version, which counts all clients' calls, so the amortized cost
/// of a sweep is constant. The period stays below half of `record_count`, or the records could
/// grow faster than the period when each call adds a record.
fn is_sweep_due(call_count: u32, record_count: u32) -> bool {
    call_count.is_multiple_of((record_count.next_power_of_two() / 4).max(MIN_CALLS_PER_SWEEP))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sweep_is_due_before_the_record_count_doubles() {
        for record_count in [0, 3, 17, 60, 1000] {
            for call_count in 0..5000 {
                let is_due = |count: &u32| is_sweep_due(call_count + count, record_count + count);
                let added_count = (0..).find(is_due).unwrap();
                assert!(
                    added_count <= record_count.max(MIN_CALLS_PER_SWEEP),
                    "added_count={added_count}, call_count={call_count}, record_count={record_count}"
                );
            }
        }
    }

    #[test]
    fn a_large_directory_is_swept_again_only_after_a_record_expires() {
        let schedule = SweepSchedule::default();
        let starts_sweep = |record_count| schedule.try_start_sweep([0, 0], record_count).is_some();
        assert!(starts_sweep(1000));
        schedule.record_expiry(Some(Duration::from_secs(60)));
        schedule.record_expiry(None);
        assert!(!starts_sweep(1000));
        assert!(starts_sweep(10));
        schedule.record_expiry(Some(Duration::ZERO));
        assert!(starts_sweep(1000));
    }

    #[test]
    fn a_few_expiries_start_no_sweep_of_a_directory_of_live_records() {
        let schedule = SweepSchedule::default();
        let starts_sweep = |record_count| schedule.try_start_sweep([0, 0], record_count).is_some();
        assert!(starts_sweep(0));
        (0..1000).for_each(|_| schedule.record_expiry(None));
        schedule.record_expiry(Some(Duration::ZERO));
        assert!(!starts_sweep(1100));
        assert!(starts_sweep(1200));
    }
}
