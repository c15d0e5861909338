//! Timing the receiver alone, on frames that arrive in batches as from a flooded card.
//!
//! The sender shares its CPU and its FIFO priority with the veth's NAPI thread. So a batch waits in
//! the ring until the sender yields, and the yield returns once the batch has been received.

use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Result, ensure};
use limiter_testbed::cpus;
use nix::sched::sched_yield;
use nix::unistd::gettid;

use super::rig::Queue;

/// Three NAPI polls' worth. A veth's ring holds 256.
pub const BATCH: usize = 192;
/// The frames that are timed in a turn.
pub const TIMED: usize = 16 * BATCH;
/// All the frames of a turn. The first batch warms the caches and checks the method.
pub const TURN: usize = BATCH + TIMED;
/// Nanoseconds: a smaller difference is noise.
pub const RESOLUTION: f64 = 2.0;

/// Has `frames` received, untimed.
pub fn deliver(queue: &Queue, frames: &[Vec<u8>]) -> Result<()> {
    on_cpus(std::slice::from_ref(queue), |_| {
        frames.chunks(BATCH).try_for_each(|batch| {
            queue.sender.queue(batch)?;
            Ok(sched_yield()?)
        })
    })
    .map(drop)
}

/// Sends each queue its [`TURN`] of frames, and returns the nanoseconds for a frame on the first.
pub fn time_turn(queues: &[Queue], frames: &[Vec<Vec<u8>>]) -> Result<f64> {
    let together = SpinBarrier { threads: queues.len(), arrivals: AtomicUsize::new(0) };
    let times = on_cpus(queues, |number| {
        let Queue { sender, napi, .. } = &queues[number];
        let (first, timed) = frames[number].split_at(BATCH);
        sender.queue(first)?;
        ensure!(napi.has_work()?, "a batch was received before the yield");
        sched_yield()?;
        ensure!(!napi.has_work()?, "a batch was still waiting after the yield");

        let mut total = Duration::ZERO;
        for batch in timed.chunks(BATCH) {
            sender.queue(batch)?;
            // Sending takes most of the time, so two CPUs would seldom receive at once by chance.
            together.wait()?;
            let started = Instant::now();
            sched_yield()?;
            total += started.elapsed();
        }
        ensure!(!napi.has_work()?, "a batch was still waiting after the turn");
        Ok(total)
    })?;
    Ok(times[0].as_nanos() as f64 / TIMED as f64)
}

/// Runs `work` with each queue's number, on a FIFO thread that ends with it, on that queue's CPU.
fn on_cpus<T: Send>(queues: &[Queue], work: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
    let all_pinned = Barrier::new(queues.len());
    let run = |number: usize| {
        let cpu = queues[number].cpu;
        // A thread that has yet to move could be starved by one that is already real-time.
        let pinned = cpus::pin(cpu);
        all_pinned.wait();
        pinned.and_then(|()| cpus::pin_fifo(gettid(), cpu))?;
        work(number)
    };
    let started = Instant::now();
    let results = thread::scope(|scope| {
        let threads: Vec<_> =
            (0..queues.len()).map(|number| scope.spawn(move || run(number))).collect();
        threads.into_iter().map(|thread| thread.join().expect("sending does not panic")).collect()
    });
    // By default the kernel stalls real-time threads that take over 95% of a CPU.
    thread::sleep(started.elapsed() / 8);
    results
}

/// A barrier that never sleeps, since sleeping would let the NAPI thread start early.
struct SpinBarrier {
    threads: usize,
    arrivals: AtomicUsize,
}

impl SpinBarrier {
    const PATIENCE: Duration = Duration::from_secs(1);

    fn wait(&self) -> Result<()> {
        let everyone = (self.arrivals.fetch_add(1, Relaxed) + 1).next_multiple_of(self.threads);
        let started = Instant::now();
        while self.arrivals.load(Relaxed) < everyone {
            ensure!(started.elapsed() < Self::PATIENCE, "the other CPU has stopped sending");
            hint::spin_loop();
        }
        Ok(())
    }
}
