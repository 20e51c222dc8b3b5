//! What the tests that intercept single requests need of ZooKeeper's protocol.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use lockspan_servers::{Action, Interceptor};

use crate::*;

pub const DELETE: i32 = 2;
pub const GET_DATA: i32 = 4;
pub const SET_DATA: i32 = 5;
pub const GET_CHILDREN: i32 = 8;
pub const MULTI: i32 = 14;
pub const CREATE: i32 = 15;
pub const MULTI_READ: i32 = 22;

/// Returns true if `packet` has one of the `opcodes` and contains `text`.
pub fn is_request(packet: &[u8], opcodes: &[i32], text: &str) -> bool {
    let opcode = i32::from_be_bytes(packet[8..12].try_into().unwrap());
    opcodes.contains(&opcode) && String::from_utf8_lossy(packet).contains(text)
}

/// A flag that a test shares with its interceptor.
#[derive(Clone, Default)]
pub struct Event(Arc<AtomicBool>);

impl Event {
    /// Returns true if it was not set before.
    pub fn set(&self) -> bool {
        !self.0.swap(true, SeqCst)
    }

    pub fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }

    #[track_caller]
    pub fn wait(&self) {
        wait_until("the event is set", || self.is_set());
    }
}

/// Applies `action` to the first `fault_count` requests that match, and returns their counter.
pub fn inject_faults(
    server: &Server,
    fault_count: usize,
    action: fn() -> Action,
    is_match: impl Fn(&[u8]) -> bool + Send + Sync + 'static,
) -> (Interceptor, Arc<AtomicUsize>) {
    let match_count = Arc::<AtomicUsize>::default();
    let counter = match_count.clone();
    let interceptor = Interceptor::start(server, move |packet| {
        let is_faulty = is_match(packet) && counter.fetch_add(1, SeqCst) < fault_count;
        if is_faulty { action() } else { Action::Forward }
    });
    (interceptor.unwrap(), match_count)
}
