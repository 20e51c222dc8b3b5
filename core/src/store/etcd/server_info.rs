//! What a member reveals about its version, its size and its settings.

use etcd_client::{GetOptions, KvClient, MaintenanceClient, StatusResponse};
use tokio::time::timeout;

use super::cluster::Cluster;
use super::connection::Connection;
use super::error::{RequestError, has_server_message};
use super::http::fetch_path;
use crate::model::report::Finding;

pub(super) const DEFAULT_QUOTA_BYTES: f64 = (2_u64 << 30) as f64;

#[derive(Clone, Copy)]
pub(super) struct ServerSettings {
    /// `None` if the member does not reveal its quota. Negative if it has none.
    pub quota_bytes: Option<f64>,
    /// True if the member's command line enables auto-compaction.
    pub has_auto_compaction: bool,
}

pub(super) async fn query_status(
    cluster: &Cluster,
    connection: &Connection,
) -> Result<StatusResponse, RequestError> {
    let send_query = |mut client: MaintenanceClient| async move { client.status().await };
    connection
        .send_rpc(cluster.request_timeout, |it| send_query(it.client.maintenance_client()))
        .await
}

/// Before 3.6 the gRPC API has no quota, and it reports compaction only after the first run.
pub(super) async fn fetch_settings(
    cluster: &Cluster,
    connection: &Connection,
    status: &StatusResponse,
) -> ServerSettings {
    let fetch_body = async |path| {
        let response = timeout(cluster.request_timeout / 2, fetch_path(connection, path)).await;
        response.ok().flatten().map(|response| response.body).unwrap_or_default()
    };
    let fetch_quota = async {
        if status.db_size_quota() != 0 {
            return Some(status.db_size_quota() as f64);
        }
        let metrics = fetch_body("/metrics").await;
        let mut lines = metrics.lines();
        let value = lines.find_map(|line| line.strip_prefix("etcd_server_quota_backend_bytes "))?;
        // `grpc-proxy` exports the metric as 0.
        value.trim().parse().ok().filter(|&bytes| bytes != 0.0)
    };
    let (quota_bytes, debug_vars) = tokio::join!(fetch_quota, fetch_body("/debug/vars"));
    let has_auto_compaction = parse_compaction_flag(&debug_vars).unwrap_or(false);
    ServerSettings { quota_bytes, has_auto_compaction }
}

/// Returns true if etcd has compacted `revision`. The user must have permission to read `key`.
pub(super) async fn is_compacted(
    cluster: &Cluster,
    key: &str,
    revision: i64,
) -> Result<bool, RequestError> {
    let read_key = |mut client: KvClient| async move {
        client.get(key, Some(GetOptions::new().with_revision(revision))).await
    };
    match cluster.send_rpc(|connection| read_key(connection.kv_client())).await {
        Err(failure) if has_server_message(&failure.error, "compacted") => Ok(true),
        result => result.map(|_| false),
    }
}

/// Returns true if `--auto-compaction-retention` is non-zero, or `None` if the flag is absent.
fn parse_compaction_flag(debug_vars: &str) -> Option<bool> {
    let json: serde_json::Value =
        serde_json::from_str(&debug_vars[debug_vars.find('{')?..]).ok()?;
    let arguments = json["cmdline"].as_array()?.iter().filter_map(|it| it.as_str());
    let mut tokens = arguments.flat_map(|argument| argument.splitn(2, '='));
    tokens.find(|token| token.trim_start_matches('-') == "auto-compaction-retention")?;
    Some(tokens.next()?.contains(|digit| matches!(digit, '1'..='9')))
}

/// Returns a finding if etcd `version` can revoke live leases.
pub(super) fn check_version(version: &str) -> Option<Finding> {
    let components = version.split(['.', '-']).map_while(|part| part.parse().ok());
    let is_affected = match components.collect::<Vec<u32>>()[..] {
        [3, 4, patch, ..] => patch < 31,
        [3, 5, patch, ..] => patch < 13,
        [3, minor, ..] => minor < 4,
        _ => false,
    };
    is_affected.then(|| {
        Finding::new(
            format_args!(
                "in etcd version {}, a leader that resumes after a stall can revoke live leases, \
                 so other clients that share its locks can lose them without prior notification",
                version.escape_debug()
            ),
            "upgrade to 3.4.31, 3.5.13 or later, and check fencing tokens",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_versions_that_revoke_live_leases_are_reported() {
        for version in ["3.3.27", "3.4.30", "3.5.0-beta.4", "3.5.12"] {
            assert!(check_version(version).is_some(), "{version}");
        }
        for version in ["3.4.31", "3.5.13", "3.6.0", "4.0.0", ""] {
            assert!(check_version(version).is_none(), "{version}");
        }
    }

    #[test]
    fn a_retention_of_zero_disables_compaction() {
        let parse_flags =
            |flags| parse_compaction_flag(&format!(r#"{{"cmdline": ["etcd", {flags}]}}"#));
        assert_eq!(parse_flags(r#""--auto-compaction-retention=10m""#), Some(true));
        assert_eq!(parse_flags(r#""-auto-compaction-retention", "1""#), Some(true));
        assert_eq!(parse_flags(r#""--auto-compaction-retention=0""#), Some(false));
        assert_eq!(parse_flags(r#""--name=1""#), None);
    }
}
