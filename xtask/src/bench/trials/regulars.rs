//! What learning regulars adds to a packet that a total cap admits.

use std::path::Path;

use anyhow::{Result, ensure};
use limiter_testbed::Agent;
use limiter_testbed::xdp::{Mode, Program};

use super::Figure;
use crate::bench::measure::median_difference;
use crate::bench::rig::Rig;
use crate::bench::rows::{PORT, REFUSED, Row, Sources};
use crate::bench::{batch, order, traffic};

const ROUNDS: u32 = 60;
const CASES: [(&str, &str); 2] =
    [("without `prefer`", ""), ("with `prefer = \"regulars\"`", "--prefer regulars")];

pub fn learning(binary: &Path) -> Result<Vec<Figure>> {
    let row = Row { sources: Sources::Known(1000), ..REFUSED };
    let rigs = (0..=CASES.len()).map(|_| Rig::discarding(&row)).collect::<Result<Vec<_>>>()?;
    let bare = &rigs[CASES.len()];
    let _baseline =
        Program::pass_all()?.attach(&bare.server, bare.interfaces()[0], Mode::Native)?;
    let start = |((_, flags), rig): (&(&str, &str), &Rig)| {
        let rule = format!("--port {PORT} --key all --rate 100000000 {flags}");
        Agent::start(
            binary,
            &rig.server,
            &format!("--iface {} --mode native {rule}", rig.interfaces()[0]),
        )
    };
    let agents = CASES.iter().zip(&rigs).map(start).collect::<Result<Vec<_>>>()?;
    let mut times = vec![Vec::new(); rigs.len()];
    for round in 0..ROUNDS {
        let frames = traffic::turn(&row, bare.link(), round);
        for index in order::rotating(rigs.len(), 1, round) {
            times[index].push(batch::time_turn(&rigs[index].queues, &frames)?);
        }
    }
    let mut figures = Vec::new();
    for (((name, _), agent), own) in CASES.iter().zip(&agents).zip(&times) {
        let passed = agent.packets("default", "passed")?;
        ensure!(
            passed == u64::from(ROUNDS) * batch::TURN as u64,
            "only {passed} packets were admitted"
        );
        let cost = median_difference(own, &times[CASES.len()]);
        figures.push(Figure::new(
            format!("admitted by a total cap, 1,000 clients, {name}"),
            cost,
            "ns",
        ));
    }
    Ok(figures)
}
