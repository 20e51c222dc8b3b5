//! The options of a `postgresql://` URL, after `normalize_postgres_url`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;

use super::layout::{Schema, validate_identifier};
use super::session::PostgresStore;
use crate::config::{Address, Options, Settings, Tls, UserPassword, create_url_error, parse_hosts};
use crate::model::error::Result;
use crate::net::credentials::Credentials;
use crate::net::tls::{Verification, get_host};
use crate::store::Store;
use crate::store::common::quarantine::{compute_validity, take_quarantine};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_SOCKET_DIRECTORY: &str =
    if cfg!(target_os = "linux") { "/var/run/postgresql" } else { "/tmp" };
/// The `lock_timeout` of the schema's functions.
const MIN_REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Requirement {
    Disable,
    Allow,
    Prefer,
    Require,
}

#[derive(Debug, PartialEq)]
pub(super) enum Hosts {
    /// Each is `HOST:PORT`.
    Tcp(Vec<String>),
    /// The path of a Unix socket.
    Socket(String),
}

pub(super) struct Config {
    pub hosts: Hosts,
    pub credentials: Option<Credentials>,
    /// `PGUSER` and `PGPASSWORD`.
    default_login: UserPassword,
    /// The fields of each line of libpq's password file.
    password_entries: Vec<Vec<String>>,
    pub startup_parameters: Vec<(&'static str, String)>,
    pub tls: Option<(Tls, Verification)>,
    pub tls_requirement: Requirement,
    pub channel_binding: Requirement,
    /// `None` listens unless a pooler is detected.
    pub listen: Option<bool>,
    pub schema: Schema,
    pub shedlock_table: String,
    pub shedlock_time_zone: String,
    pub quarantine: Duration,
    pub lease_ttl: Duration,
    /// How long a renewal is valid: at most the quarantine, so that every guard ends within one.
    pub validity: Duration,
    pub connect_timeout: Duration,
    pub request_timeout: Duration,
    pub renewal_timeout: Duration,
}

pub(crate) fn configure(
    address: Address,
    credentials: Option<Credentials>,
    options: &mut Options,
    settings: &Settings,
) -> Result<Arc<dyn Store>> {
    let quarantine = take_quarantine(options, settings.lease)?;
    let validity = compute_validity(settings.lease, quarantine);
    let shedlock_table = options.take_text("shedlock_table").unwrap_or("shedlock".into());
    shedlock_table
        .splitn(2, '.')
        .try_for_each(|name| validate_identifier("shedlock_table", name))?;
    // As in ShedLock's own SQL, where the name is not quoted.
    let shedlock_table = format!("\"{}\"", shedlock_table.to_lowercase().replace('.', "\".\""));
    let path = address.path.strip_prefix('/').map(str::to_owned);
    let startup_parameters = [
        ("database", options.take_text("dbname").or(path)),
        ("application_name", options.take_text("application_name").or(Some("lockspan".into()))),
        ("options", options.take_text("options")),
        ("client_encoding", Some("UTF8".into())),
    ];
    let (tls_requirement, tls) = take_tls(options)?;
    options.take_choice("gssencmode", &[("disable", ()), ("prefer", ())])?;
    let binding_choices = [
        ("disable", Requirement::Disable),
        ("prefer", Requirement::Prefer),
        ("require", Requirement::Require),
    ];
    let find_variable = |names: &[&str]| names.iter().find_map(|name| std::env::var(name).ok());
    Ok(Arc::new(PostgresStore(Arc::new(Config {
        hosts: take_hosts(&address, options)?,
        credentials,
        default_login: UserPassword {
            user: find_variable(&["PGUSER", "USER", "LOGNAME", "USERNAME"]).unwrap_or_default(),
            password: find_variable(&["PGPASSWORD"]).unwrap_or_default(),
        },
        password_entries: read_password_file(options.take_text("passfile")),
        startup_parameters: startup_parameters
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?)))
            .collect(),
        tls,
        tls_requirement,
        channel_binding: options
            .take_choice("channel_binding", &binding_choices)?
            .unwrap_or(Requirement::Prefer),
        listen: options.take_flag("listen")?,
        schema: take_schema(options)?,
        shedlock_table,
        shedlock_time_zone: options.take_text("shedlock_time_zone").unwrap_or("UTC".into()),
        quarantine,
        lease_ttl: settings.lease,
        validity,
        connect_timeout: settings.connect_timeout,
        request_timeout: MIN_REQUEST_TIMEOUT
            .max(settings.connect_timeout)
            .max(settings.attempt_timeout),
        renewal_timeout: validity / 3,
    }))))
}

pub(crate) fn format_schema(options: &mut Options) -> Result<String> {
    Ok(take_schema(options)?.format_script())
}

fn take_schema(options: &mut Options) -> Result<Schema> {
    Schema::new(&options.take_text("schema").unwrap_or("lockspan".into()))
}

impl Config {
    /// Fills in the user and password that libpq would use for the server `name`.
    pub fn complete_credentials(
        &self,
        mut login: UserPassword,
        name: &str,
    ) -> Result<UserPassword> {
        if login.user.is_empty() {
            login.user.clone_from(&self.default_login.user);
        }
        if login.user.is_empty() {
            return Err(create_url_error(
                "no user; write postgresql://USER@HOST/DATABASE, or set PGUSER",
            ));
        }
        if login.password.is_empty() {
            login.password.clone_from(&self.default_login.password);
        }
        if login.password.is_empty() {
            let host =
                if matches!(self.hosts, Hosts::Tcp(_)) { get_host(name) } else { "localhost" };
            let port = name.rsplit([':', '.']).next().unwrap_or_default();
            let database = self.startup_parameters.iter().find(|(name, _)| *name == "database");
            let values =
                [host, port, database.map_or(&login.user, |(_, value)| value), &login.user];
            let is_match = |fields: &&Vec<String>| {
                fields.iter().zip(values).all(|(field, value)| field == "*" || field == value)
            };
            let entry = self.password_entries.iter().find(is_match);
            login.password = entry.and_then(|fields| fields.get(4)).cloned().unwrap_or_default();
        }
        Ok(login)
    }
}

fn take_hosts(address: &Address, options: &mut Options) -> Result<Hosts> {
    let port = match options.take_text("port") {
        Some(text) => text.parse().map_err(|_| {
            create_url_error(format_args!("port must be a number up to 65535, not {text:?}"))
        })?,
        None => DEFAULT_PORT,
    };
    let first_port = address.hosts.first().and_then(|host| host.port).unwrap_or(port);
    let format_socket =
        |directory: &str| Hosts::Socket(format!("{directory}/.s.PGSQL.{first_port}"));
    let (hosts, port) = match options.take_text("host") {
        Some(directory) if directory.starts_with('/') => return Ok(format_socket(&directory)),
        Some(list) if list.parse::<std::net::Ipv6Addr>().is_ok() => {
            (parse_hosts(&format!("[{list}]"))?, first_port)
        }
        Some(list) => (parse_hosts(&list)?, first_port),
        None => (address.hosts.clone(), port),
    };
    Ok(match hosts.first().map(|host| percent_decode_str(&host.name).decode_utf8_lossy()) {
        None => format_socket(DEFAULT_SOCKET_DIRECTORY),
        Some(directory) if directory.starts_with('/') => format_socket(&directory),
        Some(_) => Hosts::Tcp(hosts.iter().map(|host| host.with_default_port(port)).collect()),
    })
}

fn take_tls(options: &mut Options) -> Result<(Requirement, Option<(Tls, Verification)>)> {
    use Requirement::{Allow, Disable, Prefer, Require};
    let mode = options.take_choice(
        "sslmode",
        &[
            ("disable", (Disable, Verification::None)),
            ("allow", (Allow, Verification::None)),
            ("prefer", (Prefer, Verification::None)),
            ("require", (Require, Verification::None)),
            ("no-verify", (Require, Verification::None)),
            ("verify-ca", (Require, Verification::CaOnly)),
            ("verify-full", (Require, Verification::Full)),
        ],
    )?;
    let has_flag = options.has_option("tls") || options.has_option("ssl");
    let (requirement, verification, tls) = match (mode, options.take_tls(false)?) {
        (None | Some((Disable, _)), None) => return Ok((Disable, None)),
        (None, Some(tls)) => (Require, Verification::Full, tls),
        (Some((Disable, _)), Some(_)) => {
            return Err(create_url_error(
                "sslmode=disable contradicts a tls option; remove one of them",
            ));
        }
        (Some(_), None) if has_flag => {
            return Err(create_url_error("sslmode contradicts tls=false; remove one of them"));
        }
        (Some((requirement, verification)), tls) => {
            (if has_flag { Require } else { requirement }, verification, tls.unwrap_or_default())
        }
    };
    let verification = match (verification, &tls.ca) {
        // As in libpq, a CA certificate is always used.
        (Verification::None, Some(_)) => Verification::CaOnly,
        // Anyone can get a certificate from a public CA, so the chain alone would prove nothing.
        (Verification::CaOnly, None) => Verification::Full,
        _ => verification,
    };
    Ok((requirement, Some((tls, verification))))
}

/// Like libpq, ignores a file that is missing or that other users can access.
fn read_password_file(path: Option<String>) -> Vec<Vec<String>> {
    let path = path.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".pgpass")));
    let is_private = |metadata: std::fs::Metadata| {
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
            return false;
        }
        metadata.is_file()
    };
    let path = path.filter(|path| path.metadata().is_ok_and(is_private));
    let text = path.and_then(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
    let split_fields = |line: &str| {
        let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
        while let Some(character) = characters.next() {
            match character {
                ':' => fields.push(std::mem::take(&mut field)),
                '\\' => field.extend(characters.next()),
                _ => field.push(character),
            }
        }
        fields.push(field);
        fields
    };
    text.lines().map(split_fields).filter(|fields| fields.len() >= 5).collect()
}
