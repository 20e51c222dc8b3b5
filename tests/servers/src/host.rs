//! A host name with several loopback addresses, like a headless Kubernetes Service.
//!
//! This module overrides `getaddrinfo` in every executable that links the crate, so it needs
//! neither root nor an option in the client. Other executables need
//! [`MultiAddressHost::create_resolver_variables`].

use std::ffi::{CStr, CString, OsString, c_char, c_int};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::{fs, io, ptr};

use libc::addrinfo;

use crate::port::Port;
use crate::proxy::Proxy;
use crate::{Server, Software};

const DOMAIN_SUFFIX: &str = ".lockspan.test";

/// A name whose address `index` is a [`Proxy`] to `targets[index]`. All use the same port.
pub struct MultiAddressHost {
    name: String,
    port: Port,
    proxies: Vec<Proxy>,
}

impl MultiAddressHost {
    /// `targets` may repeat an address, to give one server several routes.
    pub fn start(targets: &[SocketAddr]) -> io::Result<Self> {
        let port = Port::reserve()?;
        let start_proxy = |(&target, last_octet)| {
            Proxy::start_on((Ipv4Addr::new(127, 0, 0, last_octet), port.number).into(), &[target])
        };
        let proxies = targets.iter().zip(2..).map(start_proxy).collect::<io::Result<_>>()?;
        let host = Self { name: format!("h{:x}{DOMAIN_SUFFIX}", fastrand::u64(..)), port, proxies };
        host.publish_addresses(0..targets.len())?;
        Ok(host)
    }

    /// Returns `HOST:PORT`. The certificates of the TLS setups are valid for the host.
    pub fn get_authority(&self) -> String {
        format!("{}:{}", self.name, self.port.number)
    }

    /// Returns the URL of `server`, with this name as its only host.
    pub fn format_url(&self, server: &Server) -> String {
        let address = self.port.address();
        server.url_at(&[address]).replacen(&address.to_string(), &self.get_authority(), 1)
    }

    /// The proxies, in the order of the targets.
    pub fn proxies(&self) -> &[Proxy] {
        &self.proxies
    }

    /// Writes every address of `hosts` to `hosts_path`, and returns the environment variables with
    /// which any dynamically linked program resolves their names.
    pub fn create_resolver_variables<'a>(
        hosts: impl IntoIterator<Item = &'a Self>,
        hosts_path: &Path,
    ) -> io::Result<Vec<(&'static str, OsString)>> {
        let mut lines = Vec::new();
        for Self { name, proxies, .. } in hosts {
            lines.extend(proxies.iter().map(|it| format!("{} {name}\n", it.addresses()[0].ip())));
        }
        fs::write(hosts_path, lines.concat())?;
        let directory = Software::NssWrapper.install()?;
        let libraries = ["lib/libserial_lookups.so", "lib/libnss_wrapper.so"];
        let preload = std::env::join_paths(libraries.map(|it| directory.join(it)));
        Ok(vec![
            ("LD_PRELOAD", preload.map_err(io::Error::other)?),
            ("NSS_WRAPPER_HOSTS", hosts_path.into()),
        ])
    }

    /// Makes the name resolve to the proxies at `indices`, in that order. With none, lookups fail.
    pub fn publish_addresses(&self, indices: impl IntoIterator<Item = usize>) -> io::Result<()> {
        let format_line = |index: usize| format!("{}\n", self.proxies[index].addresses()[0].ip());
        let path = get_record_path(&self.name);
        let staging_path = path.with_extension("new");
        fs::write(&staging_path, indices.into_iter().map(format_line).collect::<String>())?;
        fs::rename(staging_path, path)
    }
}

impl Drop for MultiAddressHost {
    fn drop(&mut self) {
        let _ = fs::remove_file(get_record_path(&self.name));
    }
}

/// The addresses are in a file, so that child processes resolve the name too.
fn get_record_path(name: &str) -> PathBuf {
    std::env::temp_dir().join(name)
}

type GetAddrInfo = unsafe extern "C" fn(
    *const c_char,
    *const c_char,
    *const addrinfo,
    *mut *mut addrinfo,
) -> c_int;

/// Resolves the names under `DOMAIN_SUFFIX`, and delegates all others to the C library.
///
/// # Safety
/// The arguments must be valid for the C library's `getaddrinfo`.
#[unsafe(no_mangle)]
unsafe extern "C" fn getaddrinfo(
    node: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    result: *mut *mut addrinfo,
) -> c_int {
    // SAFETY: the next definition of the symbol is the C library's, which has this signature.
    let delegate: GetAddrInfo =
        unsafe { std::mem::transmute(libc::dlsym(libc::RTLD_NEXT, c"getaddrinfo".as_ptr())) };
    // SAFETY: a `node` that is not null is a C string.
    let name = (!node.is_null()).then(|| unsafe { CStr::from_ptr(node) }.to_string_lossy());
    let Some(name) = name.filter(|name| name.ends_with(DOMAIN_SUFFIX)) else {
        // SAFETY: the caller's arguments are passed unchanged.
        return unsafe { delegate(node, service, hints, result) };
    };
    let record = fs::read_to_string(get_record_path(&name)).unwrap_or_default();
    let (mut status, mut tail) = (libc::EAI_NONAME, result);
    for address in record.lines().flat_map(CString::new) {
        let mut list = ptr::null_mut();
        // SAFETY: `tail` is `result` or the last `ai_next` of a live list. glibc's `freeaddrinfo`
        // frees each entry separately, so lists can be concatenated.
        unsafe {
            if delegate(address.as_ptr(), service, hints, &raw mut list) == 0 {
                (status, *tail) = (0, list);
                while !(*tail).is_null() {
                    tail = &raw mut (**tail).ai_next;
                }
            }
        }
    }
    status
}

#[test]
fn a_multi_address_host_resolves_to_its_published_proxies() {
    use std::net::{TcpListener, ToSocketAddrs};

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = MultiAddressHost::start(&[listener.local_addr().unwrap(); 3]).unwrap();
    let resolve_host = || host.get_authority().to_socket_addrs().map(Vec::from_iter);
    let addresses: Vec<_> = host.proxies().iter().map(|proxy| proxy.addresses()[0]).collect();
    assert_eq!(resolve_host().unwrap(), addresses);
    host.publish_addresses([2, 0]).unwrap();
    assert_eq!(resolve_host().unwrap(), [addresses[2], addresses[0]]);
    host.publish_addresses([]).unwrap();
    assert!(resolve_host().is_err());
    assert!("localhost:1".to_socket_addrs().is_ok());
}
