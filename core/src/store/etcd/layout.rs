//! The keys and values in etcd. This stored format is specified in `docs/stores/etcd.md`.

use std::time::SystemTime;

use etcd_client::KeyValue;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};
use serde::{Deserialize, Serialize};

use crate::model::identity::Identity;
use crate::model::mode::Mode;
use crate::model::queue_id::QueueId;
use crate::model::report::from_unix_millis;

pub(super) const FORMAT_VERSION: u32 = 1;
/// The exclusive bounds of the values that start with the `lockspan` field of [`FORMAT_VERSION`].
pub(super) const TICKET_VALUE_RANGE: [&str; 2] = [r#"{"lockspan":1,"#, r#"{"lockspan":1-"#];
/// Marks the Lockspan keys that are in no lock's queue.
pub(super) const RESERVED_MARKER: &str = "#lockspan-";
const PERMIT_MARKER: &str = "#lockspan-permit";
/// Starts the last segment of a candidate's key, which continues with `PID:HOST[:LABEL]`.
const CANDIDATE_MARKER: &str = "candidate:";
const CANDIDATE_ESCAPE_SET: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// The length of `-LEASE-NUMBER`.
const KEY_ID_BYTES: usize = 34;
/// With `/` escaped, a record key matches no `NAME/` prefix, and so cannot block etcd's standard
/// mutex.
const RECORD_ESCAPE_SET: &AsciiSet = &AsciiSet::EMPTY.add(b'/').add(b'%').add(b'#');

/// Returns the prefix of all keys in `queue_id`. The keys of nested names have the same prefix.
pub(super) fn format_queue_prefix(queue_id: &QueueId) -> String {
    let name = &queue_id.key;
    if queue_id.is_semaphore { format!("{name}{PERMIT_MARKER}-") } else { format!("{name}/") }
}

pub(super) fn is_in_queue(key: &[u8], queue_id: &QueueId) -> bool {
    ParsedKey::parse(key).is_some_and(|parsed| {
        let name = queue_id.key.as_bytes();
        parsed.is_semaphore == queue_id.is_semaphore
            && (parsed.name == name || parsed.get_rwmutex_name() == Some(name))
    })
}

/// The `-LEASE-NUMBER` suffix of a ticket's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct KeyId {
    pub lease_id: i64,
    pub key_number: u64,
}

impl KeyId {
    pub fn format_key(self, name: &str, mode: Mode) -> String {
        let marker = match mode {
            Mode::Mutex | Mode::Write => "/write",
            Mode::Read => "/read",
            Mode::Permits { .. } => PERMIT_MARKER,
        };
        format!("{name}{marker}-{:016x}-{:016x}", self.lease_id, self.key_number)
    }

    /// A candidate's value is stored raw, as etcd's `Election` expects, so its key has the identity.
    pub fn format_candidate_key(self, name: &str, identity: &Identity) -> String {
        let encode = |text: &str| percent_encode(text.as_bytes(), CANDIDATE_ESCAPE_SET).to_string();
        let (pid, host) = (identity.pid, encode(&identity.host));
        let label =
            identity.label.as_deref().map_or(String::new(), |it| format!(":{}", encode(it)));
        let Self { lease_id, key_number } = self;
        format!("{name}/{CANDIDATE_MARKER}{pid}:{host}{label}-{lease_id:016x}-{key_number:016x}")
    }

    /// Returns the part of `key` before the suffix, and the parsed suffix.
    fn split_key(key: &[u8]) -> Option<(&[u8], Self)> {
        let (stem, suffix) = key.split_at(key.len().checked_sub(KEY_ID_BYTES)?);
        let (lease, number) = str::from_utf8(suffix).ok()?.strip_prefix('-')?.split_once('-')?;
        let parse_hex = |text| u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16);
        let (lease_id, key_number) = (parse_hex(lease)?.cast_signed(), parse_hex(number)?);
        Some((stem, Self { lease_id, key_number }))
    }
}

/// A key that belongs to a queue.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct ParsedKey<'a> {
    pub name: &'a [u8],
    pub is_semaphore: bool,
    /// `None` for a foreign key.
    pub key_id: Option<KeyId>,
}

impl<'a> ParsedKey<'a> {
    /// Returns `None` if `key` is in no queue.
    pub fn parse(key: &'a [u8]) -> Option<Self> {
        Self::parse_ticket(key).or_else(|| {
            let (name, leaf) = key.split_at(key.iter().rposition(|&byte| byte == b'/')?);
            (!has_reserved_marker(leaf)).then_some(Self { name, is_semaphore: false, key_id: None })
        })
    }

    /// Returns `None` if `key` is not a Lockspan ticket.
    pub fn parse_ticket(key: &'a [u8]) -> Option<Self> {
        let (stem, key_id) = KeyId::split_key(key)?;
        let markers = [("/write", false), ("/read", false), (PERMIT_MARKER, true)];
        let strip_marker = |(marker, is_semaphore): (&str, bool)| {
            Some((stem.strip_suffix(marker.as_bytes())?, is_semaphore))
        };
        let (name, is_semaphore) = markers
            .into_iter()
            .find_map(strip_marker)
            .or_else(|| Some((split_candidate_stem(stem)?.0, false)))?;
        Some(Self { name, is_semaphore, key_id: Some(key_id) })
    }

    /// The `RWMutex` recipe of etcd's Go client queues under `NAME/read/` and `NAME/write/`.
    /// Returns `NAME` for such a key.
    pub fn get_rwmutex_name(&self) -> Option<&'a [u8]> {
        let name = self.name.strip_suffix(b"/read").or(self.name.strip_suffix(b"/write"));
        name.filter(|_| self.key_id.is_none())
    }
}

/// Returns the prefixes of the keys that Go's `RWMutex` recipe creates in the queue of `ticket_key`.
pub(super) fn list_rwmutex_prefixes(ticket_key: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let lock = ParsedKey::parse_ticket(ticket_key).filter(|parsed| !parsed.is_semaphore);
    lock.into_iter().flat_map(|it| [[it.name, b"/read/"].concat(), [it.name, b"/write/"].concat()])
}

/// Splits a candidate's key, without its [`KeyId`], into the name and the encoded identity.
fn split_candidate_stem(stem: &[u8]) -> Option<(&[u8], &[u8])> {
    let (name, leaf) = stem.split_at(stem.iter().rposition(|&byte| byte == b'/')?);
    let identity = leaf[1..].strip_prefix(CANDIDATE_MARKER.as_bytes())?;
    // A permit of a name that resembles a candidate's key has a `#`.
    (!identity.contains(&b'#')).then_some((name, identity))
}

fn is_candidate_key(key: &[u8]) -> bool {
    KeyId::split_key(key).is_some_and(|(stem, _)| split_candidate_stem(stem).is_some())
}

/// Returns the identity of a ticket, which includes the value of a candidate.
pub(super) fn parse_identity(key: &[u8], value: &[u8]) -> Option<Identity> {
    ParsedKey::parse_ticket(key)?;
    let Some((_, encoded)) = split_candidate_stem(KeyId::split_key(key)?.0) else {
        return Identity::from_json(value);
    };
    let decode = |field| percent_decode(field).decode_utf8_lossy().into_owned();
    let mut fields = encoded.split(|&byte| byte == b':').map(decode);
    Some(Identity {
        lockspan: FORMAT_VERSION,
        pid: fields.next()?.parse().ok()?,
        host: fields.next()?,
        label: fields.next(),
        held_locks: None,
        value: Some(String::from_utf8_lossy(value).into()),
    })
}

/// Returns true if the key ends with its lease id, as the keys of etcd's standard mutex do.
pub(super) fn is_standard_mutex(stored: &KeyValue) -> bool {
    stored.lease() != 0 && stored.key().ends_with(format!("/{:x}", stored.lease()).as_bytes())
}

/// The fields of a ticket's value other than its client's [`Identity`].
#[derive(Serialize, Deserialize)]
struct TicketFields<'a> {
    #[serde(rename = "lockspan", skip_serializing)]
    format_version: u32,
    mode: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    take: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<u32>,
    /// Unix milliseconds, by the client's clock.
    since: u64,
}

impl<'a> TicketFields<'a> {
    fn parse(value: &'a [u8]) -> Option<Self> {
        serde_json::from_slice(value).ok().filter(|it: &Self| it.format_version == FORMAT_VERSION)
    }
}

pub(super) fn encode_ticket_value(identity: &Identity, mode: Mode) -> Vec<u8> {
    #[derive(Serialize)]
    struct TicketValue<'a> {
        #[serde(flatten)]
        identity: &'a Identity,
        #[serde(flatten)]
        fields: TicketFields<'a>,
    }

    let (take, limit) = match mode {
        Mode::Permits { take, limit } => (Some(take), Some(limit)),
        _ => (None, None),
    };
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let mode = &mode.to_string();
    let fields = TicketFields { format_version: FORMAT_VERSION, mode, take, limit, since };
    serde_json::to_vec(&TicketValue { identity, fields })
        .expect("strings and numbers always serialise")
}

/// Returns `Mutex` for a foreign key, a candidate or an unknown value, so that no later ticket is granted.
pub(super) fn parse_mode(key: &[u8], value: &[u8]) -> Mode {
    let parsed = ParsedKey::parse_ticket(key).filter(|_| !is_candidate_key(key));
    match parsed.and_then(|parsed| Some((parsed.is_semaphore, TicketFields::parse(value)?))) {
        Some((false, TicketFields { mode: "read", .. })) => Mode::Read,
        Some((false, TicketFields { mode: "write", .. })) => Mode::Write,
        Some((true, TicketFields { take: Some(take @ 1..), limit: Some(limit), .. }))
            if take <= limit =>
        {
            Mode::Permits { take, limit }
        }
        _ => Mode::Mutex,
    }
}

/// Returns the `since` field of a ticket's `value`. A candidate has none.
pub(super) fn parse_since(key: &[u8], value: &[u8]) -> Option<SystemTime> {
    from_unix_millis(TicketFields::parse(value).filter(|_| !is_candidate_key(key))?.since)
}

pub(super) fn format_epoch_key(prefix: &str, client_id: u64) -> String {
    format!("{prefix}{RESERVED_MARKER}epoch-{client_id:016x}")
}

pub(super) fn format_compaction_key(prefix: &str) -> String {
    format!("{prefix}{RESERVED_MARKER}compaction")
}

/// Returns true if `key` is a ticket or has the reserved marker, under any prefix.
pub(super) fn is_lockspan_key(key: &[u8]) -> bool {
    let leaf = key.rsplit(|&byte| byte == b'/').next().unwrap_or(key);
    has_reserved_marker(leaf) || ParsedKey::parse_ticket(key).is_some()
}

fn has_reserved_marker(leaf: &[u8]) -> bool {
    leaf.windows(RESERVED_MARKER.len()).any(|window| window == RESERVED_MARKER.as_bytes())
}

/// `key` includes the client's `prefix`. The result starts with `prefix` too, so that a permission
/// on `prefix` applies to the record.
pub(super) fn format_record_key(prefix: &str, key: &str) -> String {
    let name = key.strip_prefix(prefix).unwrap_or(key);
    let encoded_name = percent_encode(name.as_bytes(), RECORD_ESCAPE_SET);
    format!("{prefix}{RESERVED_MARKER}record-{encoded_name}")
}

/// The inverse of [`format_record_key`].
pub(super) fn parse_record_key(prefix: &str, stored_key: &[u8]) -> Option<String> {
    let encoded_name = stored_key.strip_prefix(format_record_key(prefix, prefix).as_bytes())?;
    Some(format!("{prefix}{}", percent_decode(encoded_name).decode_utf8().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY_ID: KeyId = KeyId { lease_id: 0x694d_0001, key_number: 7 };
    const NAMES: &[&str] = &[
        "a",
        "a/",
        "a/b",
        "a/read",
        "a/write",
        "a#lockspan-permit",
        "a#lockspan-permit-",
        "/",
        "🔒",
    ];

    fn list_queue_ids() -> impl Iterator<Item = QueueId> {
        NAMES.iter().flat_map(|&name| {
            [false, true].map(|is_semaphore| QueueId { key: name.into(), is_semaphore })
        })
    }

    #[test]
    fn a_ticket_is_in_its_own_queue_and_no_other() {
        for own_id in list_queue_ids() {
            let mode =
                if own_id.is_semaphore { Mode::Permits { take: 1, limit: 2 } } else { Mode::Read };
            let key = KEY_ID.format_key(&own_id.key, mode);
            assert!(key.starts_with(&format_queue_prefix(&own_id)));
            assert_eq!(ParsedKey::parse(key.as_bytes()).unwrap().key_id, Some(KEY_ID));
            for queue_id in list_queue_ids() {
                let is_member = is_in_queue(key.as_bytes(), &queue_id);
                assert_eq!(is_member, queue_id == own_id, "{key} in {queue_id:?}");
            }
        }
    }

    #[test]
    fn a_candidate_is_in_its_own_queue_and_keeps_its_identity() {
        let identity = Identity::for_current_process(Some("a/b:#lockspan-permit".into()));
        for name in NAMES {
            let key = KEY_ID.format_candidate_key(name, &identity);
            for queue_id in list_queue_ids() {
                let is_own_queue = *queue_id.key == **name && !queue_id.is_semaphore;
                assert_eq!(is_in_queue(key.as_bytes(), &queue_id), is_own_queue, "{key}");
            }
            let parsed = parse_identity(key.as_bytes(), b"value").unwrap();
            assert_eq!(parsed.to_json(), identity.with_value(Some("value")).to_json());
        }
    }

    #[test]
    fn records_and_epochs_are_in_no_queue() {
        let ticket_key = KEY_ID.format_key("a", Mode::Mutex);
        for prefix in ["", "a", "a/"] {
            for name in NAMES.iter().chain([&&*ticket_key, &"%2F"]) {
                let key = format!("{prefix}{name}");
                let record_key = format_record_key(prefix, &key);
                assert_eq!(parse_record_key(prefix, record_key.as_bytes()), Some(key.clone()));
                assert_eq!(ParsedKey::parse(record_key.as_bytes()), None, "{record_key}");
                assert_eq!(ParsedKey::parse(format_epoch_key(&key, 1).as_bytes()), None);
            }
        }
    }

    #[test]
    fn foreign_keys_directly_under_a_name_are_in_its_lock_queue() {
        let queue_id = QueueId::new("a".into(), Mode::Mutex);
        for key in [&b"a/694d"[..], b"a/", b"a/\xff", b"a/read/17", b"a/write/17"] {
            assert!(is_in_queue(key, &queue_id));
        }
        for key in [&b"a"[..], b"ab/694d", b"a/b/694d"] {
            assert!(!is_in_queue(key, &queue_id));
        }
    }
}
