//! Installs server software into the user's cache directory.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::Command;

use crate::process::{get_command_output, is_root};

/// A server distribution that the launcher can install.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Software {
    /// The server's jars, in `lib`.
    ZooKeeper,
    /// The same jars, of the oldest supported release.
    OldestZooKeeper,
    /// `redis-server` and `redis-cli`, in `bin`.
    Redis,
    /// The same programs, from the oldest supported release.
    OldestRedis,
    /// The same programs, of the newest release on conda-forge.
    NewestRedis,
    /// `valkey-server` and `valkey-cli`, in `bin`.
    Valkey,
    /// `etcd` and `etcdctl`, in `bin`.
    Etcd,
    /// `haproxy`, in `bin`.
    HaProxy,
    /// `postgres`, `initdb`, `psql`, `pg_basebackup` and `pgbench`, in `bin`.
    Postgres,
    /// The same programs, of the oldest release on conda-forge.
    OldestPostgres,
    /// The same programs, of the newest release on conda-forge.
    NewestPostgres,
    /// `pgbouncer`, in `bin`.
    PgBouncer,
    /// `libnss_wrapper.so`, in `lib`.
    NssWrapper,
}

impl Software {
    fn name(self) -> &'static str {
        match self {
            Self::ZooKeeper => "zookeeper",
            Self::OldestZooKeeper => "zookeeper-oldest",
            Self::Redis => "redis",
            Self::OldestRedis => "redis-oldest",
            Self::NewestRedis => "redis-newest",
            Self::HaProxy => "haproxy",
            Self::Valkey => "valkey",
            Self::Etcd => "etcd",
            Self::Postgres => "postgres",
            Self::OldestPostgres => "postgres-oldest",
            Self::NewestPostgres => "postgres-newest",
            Self::PgBouncer => "pgbouncer",
            Self::NssWrapper => "serial-nss-wrapper",
        }
    }

    pub(crate) fn is_postgres(self) -> bool {
        matches!(self, Self::Postgres | Self::OldestPostgres | Self::NewestPostgres)
    }

    /// Installs the software if it is absent, and returns its directory.
    pub fn install(self) -> io::Result<PathBuf> {
        // Root runs these as `nobody`, who cannot read root's home directory.
        let cache = if is_root() && (self.is_postgres() || self == Self::PgBouncer) {
            PathBuf::from("/var/cache/lockspan/servers")
        } else {
            get_cache_directory()?
        };
        fs::create_dir_all(&cache)?;
        let directory = cache.join(self.name());
        let marker = directory.join("installed");
        let lock = File::create(directory.with_extension("lock"))?;
        lock.lock()?;
        if !marker.exists() {
            eprintln!("installing {} into {}", self.name(), directory.display());
            if directory.exists() {
                fs::remove_dir_all(&directory)?;
            }
            let script = include_str!("install.sh");
            let mut install = Command::new("sh");
            install.env("UNPACK_DEBIAN", include_str!("../../../tools/unpack-debian"));
            get_command_output(install.args(["-c", script, "sh", self.name()]).arg(&directory))?;
            File::create(marker)?;
        }
        Ok(directory)
    }

    /// Returns the path of the program `name`, such as `redis-cli`.
    pub fn program(self, name: &str) -> io::Result<PathBuf> {
        Ok(self.install()?.join("bin").join(name))
    }
}

fn get_cache_directory() -> io::Result<PathBuf> {
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".cache")))
        .ok_or_else(|| {
            io::Error::other(
                "set HOME or XDG_CACHE_HOME: the server cache directory is derived from them",
            )
        })?
        .join("lockspan/servers");
    Ok(cache)
}
