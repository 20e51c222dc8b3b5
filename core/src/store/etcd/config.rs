//! The configuration in an `etcd://` URL.

use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::error::append_sources;
use crate::config::{self, Address, Options, Settings, Tls};
use crate::model::error::Result;
use crate::net::credentials::Credentials;
use crate::net::endpoints::Dialer;
use crate::net::tls::get_host;

const DEFAULT_PORT: u16 = 2379;

pub(super) struct EtcdConfig {
    /// The `host:port` of each member.
    pub members: Vec<String>,
    pub dialer: Dialer,
    pub credentials: Option<Credentials>,
    pub tls: Option<Tls>,
    /// Whether the history may be compacted. `None` allows it if every key is Lockspan's.
    pub compact: Option<bool>,
    pub settings: Settings,
}

impl EtcdConfig {
    pub fn new(
        address: Address,
        credentials: Option<Credentials>,
        options: &mut Options,
        settings: &Settings,
    ) -> Result<Self> {
        address.require_hosts()?;
        if !address.path.is_empty() {
            return Err(config::create_url_error(
                "etcd:// accepts HOST:PORT,HOST:PORT and no path; for a key prefix add ?prefix=, and for https ?tls=true",
            ));
        }
        if credentials.as_ref().is_some_and(|credentials| !credentials.may_have_user()) {
            return Err(config::create_url_error(
                "etcd requires a user with the password; use USER:PASSWORD@HOST",
            ));
        }
        let members =
            address.hosts.iter().map(|host| host.with_default_port(DEFAULT_PORT)).collect();
        Ok(Self {
            members,
            dialer: Dialer::with_random_order(),
            credentials,
            tls: options.take_tls(false)?,
            compact: options.take_flag("compact")?,
            settings: settings.clone(),
        })
    }

    /// Reads the system's root certificates from disk if `tls` has no `ca`.
    pub fn build_endpoint(&self, member: &str) -> Result<Endpoint> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{member}")).map_err(|error| {
            config::create_url_error(format_args!("member {member:?} is not HOST:PORT"))
                .with_source(error)
        })?;
        let Some(Tls { ca, identity }) = &self.tls else { return Ok(endpoint) };
        let mut tls = ClientTlsConfig::new().domain_name(get_host(member));
        tls = match ca {
            Some(ca) => tls.ca_certificate(Certificate::from_pem(ca)),
            None => tls.with_native_roots(),
        };
        if let Some((certificate, key)) = identity {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        endpoint.tls_config(tls).map_err(|error| {
            let reason = append_sources(error.to_string(), &error);
            config::create_url_error(format_args!(
                "cannot configure TLS for {member}: {reason}; check tls_ca, tls_cert and tls_key"
            ))
            .with_source(error)
        })
    }
}
