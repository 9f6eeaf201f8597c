//! What `--debug` shows: a line for each request and each call of a program, with no header or body.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;

static IS_ON: AtomicBool = AtomicBool::new(false);

pub fn turn_on() {
    IS_ON.store(true, Ordering::Relaxed);
}

pub fn log(call: impl Display, outcome: impl Display) {
    if IS_ON.load(Ordering::Relaxed) {
        let line = format!("{:.6} DEBUG {call}: {outcome}\n", Timestamp::now());
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}
