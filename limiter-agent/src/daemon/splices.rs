//! Tending the spliced connections, and saying when they are in trouble.

use std::time::{Duration, Instant};

use tokio::{task::spawn_blocking, time::sleep};

use super::pressure::{Episodes, rest_after};
use crate::{
    daemon::monitor::Monitor,
    datapath::{Census, Tender, now},
};

pub async fn tend(monitor: Monitor) {
    let (mut tender, mut pause) = (Tender::default(), rest_after(Duration::ZERO));
    let (mut unanswered, mut failing) = (Episodes::default(), Episodes::default());
    let mut errors = 0;
    loop {
        sleep(pause).await;
        let (splices, started) = (monitor.current.splices(), Instant::now());
        let tending = spawn_blocking(move || {
            (splices.map_or(Ok(Census::default()), |splices| tender.tend(&splices, now())), tender)
        });
        let Ok((outcome, back)) = tending.await else { return };
        (tender, pause) = (back, rest_after(started.elapsed()));
        let census = match outcome {
            Ok(census) => monitor.add_census(census),
            Err(error) => {
                errors += 1;
                if failing.one_begins(errors) {
                    log::error!("cannot tend the spliced connections: {error:#}");
                }
                continue;
            }
        };
        if unanswered.one_begins(census.unanswered) {
            log::warn!(
                "the server did not answer a connection that passed its challenge. If it is up, check \
                 that its replies leave by a protected interface, and cross only one"
            );
        }
    }
}
