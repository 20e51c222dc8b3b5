//! The reason in the error and the warning for a lost lock.

use std::time::Duration;

use crate::os::clock::BootInstant;
use crate::store::DeletionCause;

/// The expiry timer ends a hold before its validity does, so a hold that outlasts its validity by
/// this time shows that the timer did not run.
const MIN_PAUSE: Duration = Duration::from_millis(200);

pub(super) fn describe_deletion(cause: DeletionCause) -> &'static str {
    match cause {
        DeletionCause::Unknown => {
            "its ticket was removed from the store, by `lockspan break`, a force release or another program"
        }
        DeletionCause::ForceRelease => "it was broken by `lockspan break` or a force release",
        DeletionCause::KeyLost => {
            "its key was overwritten, removed or evicted, or the store lost its data"
        }
        DeletionCause::TransferFailed => {
            "its ticket was deleted, or could not be transferred to a new lease after a leader election"
        }
        DeletionCause::KeyLostOrForceRelease => {
            "it was broken by `lockspan break` or a force release, its key was overwritten, removed or evicted, or the store lost its data"
        }
    }
}

/// Returns `None` unless this process was paused while a hold's validity ended at `valid_until`.
pub(super) fn describe_pause(valid_until: BootInstant) -> Option<String> {
    let overrun = BootInstant::now() - valid_until;
    (overrun >= MIN_PAUSE).then(|| {
        format!(
            "this process was paused or suspended, so its lease could not be renewed in time and expired {overrun:.1?} ago"
        )
    })
}
