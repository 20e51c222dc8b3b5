//! TLS, users and permissions.

use lockspan::ErrorKind::{Denied, InvalidArgument, Unavailable};
use lockspan_servers::{Certificates, Process, Software, TempDirectory};

use crate::*;

const QUICK_LOGINS: &str = "--bcrypt-cost=4";
const AS_ROOT: &str = "--user=root:root-secret";

#[test]
fn tls_needs_a_trusted_server_and_client() {
    let server = start("etcd-mtls", &[]);
    cycle(connect(&server.url(), "").mutex("a"));

    let temp_directory = TempDirectory::new().unwrap();
    let (ours, other) =
        (server.certificates().unwrap(), Certificates::generate(temp_directory.path()).unwrap());
    let plain = format!("etcd://{}?connect_timeout=3s", server.address(0));
    let open = |options: &str| lockspan::connect(format!("{plain}&{options}")).wait();
    let trusting = |files: &Certificates| format!("tls_ca={}", files.ca.display());
    let showing = |cert: &Certificates, key: &Certificates| {
        let (cert, key) = (cert.client_cert.display(), key.client_key.display());
        format!("{}&tls_cert={cert}&tls_key={key}", trusting(ours))
    };
    expect_error(open(&trusting(&other)), Denied, &["certificate", "tls_ca"]);
    expect_error(open("tls=true"), Denied, &["certificate", "tls_ca"]);
    expect_error(open(&trusting(ours)), Denied, &["client certificate"]);
    expect_error(open(&showing(&other, &other)), Denied, &["client certificate"]);
    let error = expect_error(open(&showing(ours, &other)), InvalidArgument, &["TLS"]);
    assert!(!error.message().contains("BEGIN"));
    expect_error(open(""), Unavailable, &["tls=true"]);
}

#[test]
fn a_certificate_can_name_the_user() {
    let server = start("etcd-mtls", &[QUICK_LOGINS]);
    require_users(&server);
    etcdctl(&server, &format!("{AS_ROOT} user add client --no-password"));
    etcdctl(&server, &format!("{AS_ROOT} user grant-role client app"));
    let client = connect(&server.url(), "");
    cycle(client.mutex("/app/a"));
    expect_error(client.mutex("/other").acquire().wait(), Denied, &["permission"]);
}

#[test]
fn wrong_or_missing_credentials_are_named_and_hidden() {
    let server = start("etcd", &[QUICK_LOGINS]);
    let early = connect(&with_login(&server.url(), "app:hunter2"), "prefix=/app/");
    let guard = acquire(early.mutex("a"));
    let url = require_users(&server);
    let error =
        expect_error(try_connect(&url.replace("hunter2", "hunter3")), Denied, &["password"]);
    assert!(!error.message().contains("hunter"));
    expect_error(try_connect(&server.url()), Denied, &["user", "password"]);
    guard.release().wait().unwrap();
}

#[test]
fn a_user_works_under_its_prefix_and_a_denial_fails_nobody_else() {
    let server = start("etcd", &[QUICK_LOGINS]);
    let url = require_users(&server);
    let prefixed = connect(&url, "prefix=/app/");
    let id = prefixed.claim("jobs/1", HOUR).wait().unwrap().unwrap();
    assert!(prefixed.unclaim("jobs/1", id).wait().unwrap());
    cycle(prefixed.semaphore("a", 2));

    let client = connect(&url, "");
    let start = |number: usize| {
        client.mutex(format!("{}/{number}", ["/other", "/app"][number % 2])).acquire()
    };
    for _before_and_after_the_first_grant in 0..2 {
        for (number, acquire) in (0..40).map(start).collect::<Vec<_>>().into_iter().enumerate() {
            match number % 2 {
                0 => drop(expect_error(acquire.wait(), Denied, &["permission", "/other"])),
                _ => acquire.wait().unwrap().release().wait().unwrap(),
            }
        }
    }
    expect_error(client.mutex("/other").try_acquire().wait(), Denied, &["permission", "/other"]);
    expect_error(client.list("").wait(), Denied, &["permission"]);
    assert!(prefixed.list("").wait().unwrap().is_empty());
}

#[test]
fn locks_and_waits_outlast_their_auth_tokens() {
    let temp_directory = TempDirectory::new().unwrap();
    let key = Certificates::generate(temp_directory.path()).unwrap().server_key;
    let tokens = format!("--auth-token=jwt,priv-key={},sign-method=ES256,ttl=2s", key.display());
    let server = start("etcd", &[QUICK_LOGINS, &tokens]);
    let url = require_users(&server);
    let [holder, waiter] = [(); 2].map(|()| connect(&url, "prefix=/app/&lease=6s"));
    let guards = ["a", "b"].map(|name| acquire(holder.mutex(name)));
    let before = queue(&waiter, "a", 1);
    wait_for_value(|| waiter.stats().renewals, |&renewals| renewals >= 3);

    // This wait needs a new watch, on a stream whose token has expired.
    let after = queue(&waiter, "b", 1);
    etcdctl(&server, &format!("{AS_ROOT} role add changes-the-auth-revision"));
    for (guard, next) in guards.into_iter().zip([before, after]) {
        assert!(guard.is_held());
        guard.release().wait().unwrap();
        assert!(next.wait().unwrap().token() > guard.token());
    }
}

#[test]
fn a_learner_is_named() {
    let server = start("etcd", &[]);
    let ports = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let [peer, address] = ports.map(|port| port.local_addr().unwrap());
    let added =
        etcdctl(&server, &format!("member add learner --learner --peer-urls=http://{peer}"));
    let settings = added.lines().filter_map(|line| line.split_once('='));
    let temp_directory = TempDirectory::new().unwrap();
    let _learner = Process::spawn(
        std::process::Command::new(Software::Etcd.program("etcd").unwrap())
            .current_dir(temp_directory.path())
            .envs(settings.map(|(name, value)| (name, value.trim_matches('"'))))
            .arg(format!("--listen-peer-urls=http://{peer}"))
            .arg(format!("--listen-client-urls=http://{address}"))
            .arg(format!("--advertise-client-urls=http://{address}"))
            .stderr(std::process::Stdio::null()),
    )
    .unwrap();
    expect_error(try_connect(&server.url_at(&[address])), InvalidArgument, &["learner"]);
    cycle(connect(&server.url_at(&[address, server.address(0)]), "").mutex("a"));
}

#[test]
fn urls_of_other_clients_get_a_hint() {
    for (url, hint) in [
        ("etcd://", "no host"),
        ("etcd://127.0.0.1/locks?lazy=true", "prefix="),
        ("etcd://https://127.0.0.1:2379?lazy=true", "tls=true"),
        ("etcd://:hunter2@127.0.0.1?lazy=true", "user"),
    ] {
        expect_error(lockspan::connect(url).wait(), InvalidArgument, &[hint]);
    }
}

#[test]
fn a_try_is_denied_a_name_that_its_user_may_only_read() {
    let server = start("etcd", &[QUICK_LOGINS]);
    let client = connect(&require_users(&server), "");
    etcdctl(&server, &format!("{AS_ROOT} role grant-permission app read /other/ --prefix"));
    assert!(!is_busy(client.mutex("/app/a")));
    expect_error(client.mutex("/other/a").try_acquire().wait(), Denied, &["permission"]);
}
