//! What drivers demand of native mode, as their sources state it.

use super::{facts::Facts, problem::Problem};
use crate::kernel::Kernel;

const WITH_NATIVE: &[&str] = &[
    "bnxt_en",
    "bonding",
    "ena",
    "gve",
    "hv_netvsc",
    "i40e",
    "ice",
    "igb",
    "igc",
    "ixgbe",
    "ixgbevf",
    "mlx4_en",
    "mlx5_core",
    "nfp",
    "qede",
    "sfc",
    "tun",
    "veth",
    "virtio_net",
    "vmxnet3",
];
const WITHOUT_NATIVE: &[&str] = &[
    "802.1Q VLAN Support",
    "bridge",
    "dummy",
    "e1000",
    "e1000e",
    "ipip",
    "ipvlan",
    "macvlan",
    "none",
    "r8169",
    "sit",
    "tg3",
    "vxlan",
    "wireguard",
];

/// What ENA keeps of each page for headers and the kernel's own use.
const ENA_OVERHEAD: u32 = 598;
const ENA_LARGEST_BUFFER: u32 = 16 * 1024;
const VIRTIO_OVERHEAD: u32 = 590;
const VIRTIO_WITH_FRAGMENTS: Kernel = Kernel(6, 3);
/// A buffer of 2048 bytes, less the Ethernet header and padding.
const GVE_MTU: u32 = 2032;

pub fn is_known(facts: &Facts) -> bool {
    [WITH_NATIVE, WITHOUT_NATIVE].concat().contains(&&*facts.driver)
}

pub fn without_native(facts: &Facts) -> Problem {
    Problem::new(format!("{} has no native XDP in its driver", facts.name), "use --mode generic")
}

/// What the facts show to be in the way.
pub fn obstacles(facts: &Facts) -> Vec<Problem> {
    let found = match &*facts.driver {
        // The tun driver has it only for TAP devices.
        "tun" if facts.is_bare_ip => [Some(without_native(facts)), None],
        "ena" => [
            mtu_over(facts, facts.page_size.min(ENA_LARGEST_BUFFER) - ENA_OVERHEAD),
            half_the_queues(facts, |half| format!("combined {half}")),
        ],
        "gve" => [
            mtu_over(facts, GVE_MTU),
            half_the_queues(facts, |half| format!("rx {half} tx {half}")),
        ],
        "virtio_net" if facts.kernel < VIRTIO_WITH_FRAGMENTS => {
            [mtu_over(facts, facts.page_size - VIRTIO_OVERHEAD), None]
        }
        driver => [WITHOUT_NATIVE.contains(&driver).then(|| without_native(facts)), None],
    };
    found.into_iter().flatten().collect()
}

/// What may also be in the way, and only attaching would show.
pub fn suspicion(facts: &Facts) -> Option<Problem> {
    let name = &facts.name;
    let (cause, remedy) = match &*facts.driver {
        "virtio_net" => (
            "virtio_net refuses native XDP if the host imposes receive offloads",
            "have the host offer ctrl_guest_offloads or turn off guest_csum, guest_tso4, guest_tso6, guest_ecn and guest_ufo".to_owned(),
        ),
        "gve" => (
            "gve refuses native XDP with LRO or header split on, and older versions need the GQI QPL queue format",
            format!("run `ethtool -K {name} lro off`, and update the driver if `dmesg` shows another queue format"),
        ),
        "bonding" => (
            "a bond has native XDP only in some bonding modes, and if every member has it free",
            "give --iface for each member".to_owned(),
        ),
        _ => return None,
    };
    Some(Problem::new(cause, format!("{remedy}, or use --mode generic")))
}

/// What is worth knowing once native mode is on.
pub fn side_effect(facts: &Facts) -> Option<Problem> {
    match &*facts.driver {
        "veth" => Some(Problem::new(
            "on a veth, replies sent in native mode are lost unless the peer has GRO on",
            "if a rule replies, run `ethtool -K PEER gro on`",
        )),
        "virtio_net" => {
            let queues = facts.channels?;
            (queues.transmit == queues.most_transmit).then(|| {
                Problem::new(
                    "virtio_net has no spare queues, so replies sent in native mode share a lock",
                    "if that is too slow, have the host add a queue for each CPU",
                )
            })
        }
        _ => None,
    }
}

fn mtu_over(facts: &Facts, most: u32) -> Option<Problem> {
    let Facts { name, driver, mtu, .. } = facts;
    (*mtu > most).then(|| {
        Problem::new(
            format!("{driver} allows native XDP up to MTU {most}, and {name} has {mtu}"),
            format!("run `ip link set {name} mtu {most}`, or use --mode generic"),
        )
    })
}

/// These drivers set aside a transmit queue for XDP beside each one in use.
fn half_the_queues(facts: &Facts, setting: fn(u32) -> String) -> Option<Problem> {
    let Facts { name, driver, .. } = facts;
    let queues = facts.channels?;
    let (receive, transmit, most) = (queues.receive, queues.transmit, queues.most_transmit);
    (transmit > most / 2 || receive != transmit).then(|| {
        Problem::new(
            format!("{driver} allows native XDP with equal queues each way, at most half of its {most}, and {name} has {receive} in and {transmit} out"),
            match most / 2 {
                0 => "use --mode generic".to_owned(),
                half => format!("run `ethtool -L {name} {}`, which interrupts traffic briefly, or use --mode generic", setting(half)),
            },
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::interfaces::Channels;

    fn card(driver: &str, mtu: u32, [receive, transmit, most_transmit]: [u32; 3]) -> Facts {
        Facts {
            kernel: Kernel(6, 1),
            page_size: 4096,
            name: "ens5".to_owned(),
            driver: driver.to_owned(),
            mtu,
            channels: Some(Channels { receive, transmit, most_transmit }),
            ..Facts::default()
        }
    }

    /// The command in each remedy, or all of a remedy that has none.
    fn commands(facts: &Facts) -> Vec<String> {
        let command = |remedy: &str| remedy.split('`').nth(1).unwrap_or(remedy).to_owned();
        obstacles(facts).iter().map(|problem| command(&problem.remedy)).collect()
    }

    #[test]
    fn ena_needs_a_small_mtu_and_half_its_queues() {
        let remedies = ["ip link set ens5 mtu 3498", "ethtool -L ens5 combined 4"];
        assert_eq!(commands(&card("ena", 9001, [8, 8, 8])), remedies);
        assert_eq!(commands(&card("ena", 3499, [5, 5, 9])), remedies);
        assert!(commands(&card("ena", 3498, [4, 4, 8])).is_empty());
        assert_eq!(commands(&card("ena", 1500, [1, 1, 1])), ["use --mode generic"]);
    }

    #[test]
    fn gve_needs_equal_queues_too() {
        let remedies = ["ip link set ens5 mtu 2032", "ethtool -L ens5 rx 2 tx 2"];
        assert_eq!(commands(&card("gve", 8896, [4, 4, 4])), remedies);
        assert_eq!(commands(&card("gve", 1460, [1, 2, 4])), remedies[1..]);
        let ready = card("gve", 1460, [2, 2, 4]);
        assert!(commands(&ready).is_empty());
        assert!(suspicion(&ready).unwrap().cause.contains("GQI QPL"));
    }

    #[test]
    fn virtio_limits_the_mtu_only_on_old_kernels_and_never_the_queues() {
        let old = card("virtio_net", 9000, [2, 2, 2]);
        assert_eq!(commands(&old), ["ip link set ens5 mtu 3506"]);
        let new = Facts { kernel: Kernel(6, 3), ..old };
        assert!(commands(&new).is_empty());
        assert!(suspicion(&new).unwrap().remedy.contains("guest_tso4"));
        assert!(side_effect(&new).unwrap().cause.contains("no spare queues"));
        assert!(side_effect(&card("virtio_net", 1500, [2, 2, 4])).is_none());
    }
}
