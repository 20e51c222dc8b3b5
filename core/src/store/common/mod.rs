//! The logic that does not depend on a store's protocol or stored format.

// Each store uses only a part, so unused code is detectable only in a build with all of them.
#![cfg_attr(
    not(all(
        unix,
        feature = "etcd",
        feature = "local",
        feature = "memory",
        feature = "redis",
        feature = "zookeeper"
    )),
    allow(dead_code)
)]

pub(super) mod batcher;
pub(super) mod lock_info;
pub(super) mod quarantine;
pub(crate) mod queue;
pub(super) mod records;
mod sorted_map;
pub(super) mod ticket_table;
