//! Making one system call of real code fail, with no hook in that code.

use std::os::fd::AsFd;
use std::sync::mpsc;
use std::{panic, thread};

use anyhow::Result;

use crate::sys::{self, Intercepted};

/// What `work` returned, and the call that failed, unless it made fewer.
pub type Faulted<T> = (T, Option<String>);

/// The `bpf` commands that change the kernel's state or that a change rests on, by their numbers.
const COMMANDS: [(u64, &str); 12] = [
    (2, "MAP_UPDATE_ELEM"),
    (3, "MAP_DELETE_ELEM"),
    (5, "PROG_LOAD"),
    (6, "OBJ_PIN"),
    (7, "OBJ_GET"),
    (10, "PROG_TEST_RUN"),
    (15, "OBJ_GET_INFO_BY_FD"),
    (24, "MAP_LOOKUP_BATCH"),
    (26, "MAP_UPDATE_BATCH"),
    (28, "LINK_CREATE"),
    (29, "LINK_UPDATE"),
    (34, "LINK_DETACH"),
];

/// Runs `work` on a thread with the caller's namespaces. Of its calls that `is_step` chooses by name,
/// the one at `position` fails with `ENOMEM`. A name is one of [`COMMANDS`], or `file` for any renaming
/// or removal.
pub fn with_fault<T: Send>(
    position: usize,
    is_step: impl Fn(&str) -> bool,
    work: impl FnOnce() -> T + Send,
) -> Result<Faulted<T>> {
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        let worker = scope.spawn(move || {
            sender.send(sys::intercept_calls()).expect("the caller is waiting");
            work()
        });
        let (listener, mut steps, mut failed) = (receiver.recv()??, 0, None);
        while !worker.is_finished() {
            sys::answer_call(listener.as_fd(), |call| {
                let name = match call {
                    Intercepted::File => Some("file"),
                    Intercepted::Bpf(command) => COMMANDS
                        .iter()
                        .find(|(number, _)| *number == command)
                        .map(|(_, name)| *name),
                };
                let name = name.filter(|name| is_step(name));
                steps += usize::from(name.is_some());
                let fails = name.is_some() && steps == position + 1;
                failed = failed.or(name.filter(|_| fails));
                fails
            })?;
        }
        let result = worker.join().unwrap_or_else(|cause| panic::resume_unwind(cause));
        Ok((result, failed.map(str::to_owned)))
    })
}
