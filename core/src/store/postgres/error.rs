//! Maps server and socket errors to error kinds.

use std::{fmt, io};

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::ErrorFields;

use crate::model::error::{Error, ErrorKind};
use crate::model::resource_limit::find_limit;
use crate::net::tls::find_rejection;

/// The SQLSTATE with which Lockspan's functions demand a new call of `open_lease`.
pub(super) const STALE_LEASE: &str = "LS001";
const SCHEMA_VERSION_MISMATCH: &str = "LS002";
pub(super) const TOO_MANY_CONNECTIONS: &str = "53300";
pub(super) const INSUFFICIENT_PRIVILEGE: &str = "42501";
/// PgBouncer reports each of its own errors with this SQLSTATE.
const PROTOCOL_VIOLATION: &str = "08P01";

/// An `ErrorResponse` or `NoticeResponse`.
#[derive(Debug, Default)]
pub(super) struct ServerError {
    pub sqlstate: String,
    pub message: String,
    /// The server's C function that reported the error. Unlike `message`, it is not translated.
    pub routine: String,
}

impl ServerError {
    pub fn parse(mut fields: ErrorFields<'_>) -> Self {
        let mut error = Self::default();
        while let Ok(Some(field)) = fields.next() {
            let value = String::from_utf8_lossy(field.value_bytes()).replace(char::is_control, " ");
            match field.type_() {
                b'C' => error.sqlstate = value,
                b'M' => error.message = value,
                b'R' => error.routine = value,
                _ => {}
            }
        }
        error
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PostgreSQL: {} (SQLSTATE {})", self.message, self.sqlstate)
    }
}

impl std::error::Error for ServerError {}

impl From<ServerError> for Error {
    fn from(error: ServerError) -> Self {
        use ErrorKind::{Denied, Internal, InvalidArgument, Limit, Unavailable};
        let mentions = |texts: &[&str]| texts.iter().any(|text| error.message.contains(text));
        let (kind, hint) = match &*error.sqlstate {
            PROTOCOL_VIOLATION if mentions(&["authentication failed", "no such user"]) => {
                (Denied, "")
            }
            PROTOCOL_VIOLATION if mentions(&["no such database", "unsupported startup"]) => {
                (InvalidArgument, "")
            }
            INSUFFICIENT_PRIVILEGE => (
                Denied,
                "; `lockspan schema` prints the SQL with which an administrator creates the schema and grants its use",
            ),
            TOO_MANY_CONNECTIONS => (Unavailable, "; each client needs up to four connections"),
            "25006" => (Unavailable, "; the server is a standby or read-only"),
            "53100" | "54000" => (Limit, ""),
            SCHEMA_VERSION_MISMATCH => (InvalidArgument, ""),
            STALE_LEASE => (Unavailable, ""),
            sqlstate => match sqlstate.get(..2) {
                Some("28") => (Denied, ""),
                Some("22" | "3D" | "3F" | "42") => (InvalidArgument, ""),
                Some("08" | "25" | "40" | "53" | "55" | "57" | "58") => (Unavailable, ""),
                _ => (Internal, ""),
            },
        };
        Self::new(kind, format_args!("{error}{hint}")).with_source(error)
    }
}

pub(super) fn has_sqlstate(error: &Error, sqlstates: &[&str]) -> bool {
    error.find_source::<ServerError>().is_some_and(|error| sqlstates.contains(&&*error.sqlstate))
}

pub(super) fn map_io_error(error: io::Error) -> Error {
    find_limit(&error).unwrap_or_else(|| {
        let kind = find_rejection(&error).map_or(ErrorKind::Unavailable, |_| ErrorKind::Denied);
        Error::new(kind, format_args!("the connection failed: {error}")).with_source(error)
    })
}

pub(super) fn create_protocol_error(description: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Internal, format_args!("unexpected reply from PostgreSQL: {description}"))
}
