//! The options of a Redis URL, and the timings derived from them.

use std::time::Duration;

use super::layout::Layout;
use crate::config::{Address, Options, Settings, UNIX_SCHEME};
use crate::model::error::{Error, Result};
use crate::net::credentials::Credentials;
use crate::net::tls::{TlsConnector, Verification};
use crate::store::common::quarantine::{compute_validity, take_quarantine};

const SERVER_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

pub(super) enum Topology {
    Single,
    Sentinel { service: String, credentials: Option<Credentials> },
    Cluster,
}

/// Where `list` finds the names of locks.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ListSource {
    /// The holder index if the keyspace is large and every connected client writes that index.
    Auto,
    Index,
    Scan,
}

pub(super) struct Login {
    pub credentials: Option<Credentials>,
    pub database: u32,
}

pub(super) struct Config {
    pub topology: Topology,
    /// The URL's hosts, each with a port, or the path of its Unix socket.
    pub seeds: Vec<String>,
    pub is_unix_socket: bool,
    pub login: Login,
    pub tls: Option<TlsConnector>,
    pub layout: Layout,
    pub lease_ttl: Duration,
    pub quarantine: Duration,
    /// The number of replicas that must acknowledge a write. `None` means all in-sync replicas.
    pub required_replicas: Option<usize>,
    pub list_source: ListSource,
    pub connect_timeout: Duration,
}

impl Config {
    pub fn parse(
        address: Address,
        credentials: Option<Credentials>,
        options: &mut Options,
        settings: &Settings,
    ) -> Result<Self> {
        let is_unix_socket = address.scheme == UNIX_SCHEME;
        if is_unix_socket { check_socket_address(&address) } else { address.require_hosts() }?;
        let path = address.path.trim_start_matches('/');
        let (topology, port, path_database) = match address.scheme.as_str() {
            UNIX_SCHEME => (Topology::Single, SERVER_PORT, ""),
            "redis+cluster" => (Topology::Cluster, SERVER_PORT, path),
            "redis+sentinel" => {
                let (service, database) = path.split_once('/').unwrap_or((path, ""));
                (parse_sentinel(service, options, settings)?, SENTINEL_PORT, database)
            }
            _ => (Topology::Single, SERVER_PORT, path),
        };
        let is_cluster = matches!(topology, Topology::Cluster);
        let database = parse_database(path_database, options)?;
        if is_cluster && database != 0 {
            return Err(Error::invalid_argument(
                "a Redis Cluster has only database 0; remove the database from the URL",
            ));
        }
        let server_name = options.take_text("tls_server_name");
        let is_unverified = options.take_verification_opt_out()?;
        let verification = if is_unverified { Verification::None } else { Verification::Full };
        let tls = options.take_tls(is_unverified || server_name.is_some())?;
        if is_unix_socket && tls.is_some() {
            return Err(Error::invalid_argument(
                "Redis does not support TLS on a Unix socket; remove the TLS options",
            ));
        }
        let uses_strings = options.take_choice("layout", &[("hash", false), ("string", true)])?;
        let uses_strings = uses_strings.unwrap_or(false);
        let list_sources =
            [("auto", ListSource::Auto), ("index", ListSource::Index), ("scan", ListSource::Scan)];
        Ok(Self {
            topology,
            seeds: match is_unix_socket {
                true => vec![address.path.clone()],
                false => address.hosts.iter().map(|host| host.with_default_port(port)).collect(),
            },
            is_unix_socket,
            login: Login { credentials, database },
            tls: tls
                .map(|tls| TlsConnector::with_verification(&tls, server_name, verification))
                .transpose()?,
            layout: Layout::new(&settings.prefix, database, is_cluster, uses_strings),
            lease_ttl: settings.lease,
            quarantine: take_quarantine(options, settings.lease)?,
            required_replicas: parse_replicas(options)?,
            list_source: options.take_choice("list", &list_sources)?.unwrap_or(ListSource::Auto),
            connect_timeout: settings.connect_timeout,
        })
    }

    /// Returns the time for which the client treats a grant or renewal as valid.
    pub fn get_validity(&self) -> Duration {
        compute_validity(self.lease_ttl, self.quarantine)
    }

    pub fn get_renewal_interval(&self) -> Duration {
        self.get_validity() / 3
    }

    /// Returns the maximum deviation from its schedule at which a renewal counts as on time.
    pub fn get_renewal_slack(&self) -> Duration {
        self.get_renewal_interval() / 4
    }

    /// Returns the time without a response after which a request's connection is closed.
    pub fn get_request_timeout(&self) -> Duration {
        self.get_renewal_interval().clamp(Duration::from_secs(1), Duration::from_secs(10))
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.topology, Topology::Cluster)
    }
}

fn check_socket_address(address: &Address) -> Result<()> {
    if !cfg!(unix) {
        return Err(Error::invalid_argument("this platform has no Unix sockets; use redis://HOST"));
    }
    let has_host = address.hosts.iter().any(|host| host.name != "localhost" || host.port.is_some());
    if has_host || address.path.is_empty() {
        return Err(Error::invalid_argument(
            "a Unix socket URL requires an absolute path, with three slashes: unix:///run/redis.sock?db=0",
        ));
    }
    Ok(())
}

fn parse_sentinel(service: &str, options: &mut Options, settings: &Settings) -> Result<Topology> {
    let explicit = options.merge_credentials(None, "sentinel_username", "sentinel_password")?;
    let credentials =
        Credentials::from_options(explicit, options, "sentinel_password_file", None, settings)?;
    Ok(Topology::Sentinel { service: service.into(), credentials })
}

/// The errors omit the value, because a mis-encoded password can be parsed as the URL's path.
fn parse_database(path_database: &str, options: &mut Options) -> Result<u32> {
    let text = match options.take_text("db") {
        Some(_) if !path_database.is_empty() => {
            return Err(Error::invalid_argument(
                "the database is specified twice, in the path and as db=; remove one",
            ));
        }
        Some(text) => text,
        None if path_database.is_empty() => return Ok(0),
        None => path_database.into(),
    };
    text.parse().map_err(|_| {
        Error::invalid_argument(
            "the database must be a non-negative integer, such as /0; use prefix= to namespace lock names",
        )
    })
}

fn parse_replicas(options: &mut Options) -> Result<Option<usize>> {
    let text = options.take_text("replicas").filter(|text| !text.eq_ignore_ascii_case("auto"));
    let count = text.map(|text| text.parse::<u8>().map(usize::from)).transpose();
    count.map_err(|_| Error::invalid_argument("replicas must be auto or an integer from 0 to 255"))
}
