//! The agent's part in `challenge`: removing the spliced connections that are over, and counting the rest.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::pacing::{Episodes, rest_after};
use crate::{
    datapath::{Census, Current, Tender, now},
    host::panics::blocking,
};

/// How many spliced connections are open now, and how many have failed since the agent started.
#[derive(Clone, Default)]
pub struct SpliceTotals(Arc<Mutex<Census>>);

impl SpliceTotals {
    pub fn get(&self) -> Census {
        *self.0.lock()
    }

    fn add(&self, latest: Census) {
        let mut total = self.0.lock();
        total.open = latest.open;
        total.unanswered += latest.unanswered;
        total.not_rewritten += latest.not_rewritten;
    }
}

/// Goes through the table of spliced connections about once a second.
pub async fn tend_splices(current: Current, totals: SpliceTotals) -> Result<Infallible> {
    let (mut tender, mut pause) = (Tender::default(), rest_after(Duration::ZERO));
    let (mut unanswered, mut failing) = (Episodes::default(), Episodes::default());
    let mut errors = 0;
    loop {
        sleep(pause).await;
        let (splices, started) = (current.splices(), Instant::now());
        let outcome;
        (outcome, tender) = blocking(move || {
            (splices.map_or(Ok(Census::default()), |splices| tender.tend(&splices, now())), tender)
        })
        .await;
        pause = rest_after(started.elapsed());
        match outcome {
            Ok(census) => totals.add(census),
            Err(error) => {
                errors += 1;
                if failing.one_begins(errors) {
                    log::error!("cannot tend the spliced connections: {error:#}");
                }
            }
        }
        if unanswered.one_begins(totals.get().unanswered) {
            log::warn!(
                "the server did not answer a connection that passed its challenge. If it is up, check \
                 that its replies leave by a protected interface, and cross only one"
            );
        }
    }
}
