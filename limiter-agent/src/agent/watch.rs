//! Protecting an interface again when it comes back.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{task::spawn_blocking, time::sleep};

use super::Agent;
use crate::{control::reports::InterfaceStatus, interfaces::Interface};

const POLL: Duration = Duration::from_millis(200);

impl Agent {
    /// As they are at this moment.
    pub fn interfaces(&self) -> Vec<InterfaceStatus> {
        let links = self.datapath.links().into_iter().map(|link| InterfaceStatus {
            name: link.interface.name.clone(),
            mode: link.mode.to_string(),
            attached: link.is_attached() && link.interface.still_has_its_name(),
        });
        links.collect()
    }
}

/// Returns when `detach` has ended enforcement.
pub async fn keep_attached(agent: Arc<Agent>) {
    // The last thing logged about each unprotected interface.
    let mut complaints: BTreeMap<String, String> = BTreeMap::new();
    loop {
        sleep(POLL).await;
        // In this order, because `detach` removes the layout before the links.
        let lost: Vec<_> =
            agent.interfaces().into_iter().filter(|interface| !interface.attached).collect();
        if agent.datapath.was_detached() {
            return;
        }
        for InterfaceStatus { name, .. } in lost {
            let (agent, wanted) = (agent.clone(), name.clone());
            let attach =
                move || agent.datapath.attach(&Interface::named(&wanted)?, agent.settings.mode);
            match spawn_blocking(attach).await.expect("attaching does not panic") {
                Ok(mode) => {
                    complaints.remove(&name);
                    log::info!("{name} is protected again, in {mode} mode");
                }
                Err(error) => {
                    let exists = nix::net::if_::if_nametoindex(&*name).is_ok();
                    let complaint =
                        if exists { format!("{error:#}") } else { "it has gone".to_owned() };
                    if complaints.insert(name.clone(), complaint.clone()).as_ref()
                        != Some(&complaint)
                    {
                        log::warn!("{name} is not protected: {complaint}");
                    }
                }
            }
        }
    }
}
