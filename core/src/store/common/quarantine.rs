//! The `quarantine` option of the stores that can lose locks in a failover.

use std::time::Duration;

use crate::config::{Options, create_url_error};
use crate::model::error::Result;

const DEFAULT_QUARANTINE: Duration = Duration::from_secs(10);
const MIN_QUARANTINE: Duration = Duration::from_secs(1);
const MAX_QUARANTINE: Duration = Duration::from_secs(24 * 60 * 60);

/// Returns the quarantine, which is zero if it is disabled.
pub(crate) fn take_quarantine(options: &mut Options, lease: Duration) -> Result<Duration> {
    let Some(quarantine) = options.take_duration("quarantine", Duration::ZERO..=MAX_QUARANTINE)?
    else {
        if lease > DEFAULT_QUARANTINE {
            tracing::warn!(
                "lease={lease:?} exceeds the default quarantine, so locks survive an outage of at most {DEFAULT_QUARANTINE:?}; set quarantine={lease:?} on every client, or quarantine={DEFAULT_QUARANTINE:?} to silence this warning"
            );
        }
        return Ok(DEFAULT_QUARANTINE);
    };
    if !quarantine.is_zero() && quarantine < MIN_QUARANTINE {
        return Err(create_url_error(format_args!(
            "quarantine must be 0s or at least {MIN_QUARANTINE:?}, not {quarantine:?}"
        )));
    }
    Ok(quarantine)
}

/// Returns how long a grant or renewal is valid. Every guard must end within one `quarantine`.
pub(crate) fn compute_validity(lease: Duration, quarantine: Duration) -> Duration {
    if quarantine.is_zero() { lease } else { lease.min(quarantine) }
}
