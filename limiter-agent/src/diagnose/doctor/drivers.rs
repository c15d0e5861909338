//! What drivers demand of native mode, as their sources state it.

use super::{facts::Facts, problem::Problem};
use crate::host::kernel::Kernel;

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
/// The same for virtio_net and hv_netvsc.
const PAGE_OVERHEAD: u32 = 590;
/// A buffer of 3,072 bytes, less the Ethernet header, the checksum, and one tag or two.
const INTEL_MTU: [u32; 2] = [3050, 3046];
/// With the usual, striding receive queue.
const MLX5_OVERHEAD: u32 = 598;
/// A buffer of 2048 bytes, less the Ethernet header and padding.
const GVE_MTU: u32 = 2032;

pub fn is_known(facts: &Facts) -> bool {
    [WITH_NATIVE, WITHOUT_NATIVE].concat().contains(&&*facts.driver)
}

pub fn without_native(facts: &Facts) -> Problem {
    facts.not_native(format!("{} has no native XDP in its driver", facts.name), None)
}

/// What the facts show to be in the way.
pub fn obstacles(facts: &Facts) -> Vec<Problem> {
    let is_before = |major, minor| facts.kernel < Kernel(major, minor);
    let found = match &*facts.driver {
        // The tun driver has it only for TAP devices.
        "tun" if facts.is_bare_ip => [Some(without_native(facts)), None],
        "ena" => [
            mtu_over(facts, facts.page_size.min(ENA_LARGEST_BUFFER) - ENA_OVERHEAD),
            half_the_queues(facts, |half| format!("combined {half}")),
        ],
        "gve" if is_before(6, 4) => [Some(without_native(facts)), None],
        "gve" => [
            mtu_over(facts, GVE_MTU),
            half_the_queues(facts, |half| format!("rx {half} tx {half}")),
        ],
        // From these kernels on, the driver gives the program a large frame in fragments.
        "virtio_net" if is_before(6, 3) => [mtu_over(facts, facts.page_size - PAGE_OVERHEAD), None],
        "ice" if is_before(6, 3) => [mtu_over(facts, INTEL_MTU[1]), None],
        "i40e" if is_before(6, 4) => [mtu_over(facts, INTEL_MTU[0]), None],
        "mlx5_core" if is_before(6, 4) => {
            [mtu_over(facts, facts.page_size - MLX5_OVERHEAD), lro(facts)]
        }
        "mlx5_core" => [lro(facts), None],
        "hv_netvsc" => [mtu_over(facts, facts.page_size - PAGE_OVERHEAD), lro(facts)],
        "ixgbe" => [mtu_over(facts, INTEL_MTU[0]), lro(facts)],
        "ixgbevf" => [mtu_over(facts, INTEL_MTU[0]), None],
        "igb" => [mtu_over(facts, INTEL_MTU[1]), None],
        "igc" => [mtu_over(facts, 1500), None],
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
        "ixgbe" => (
            "ixgbe refuses native XDP while SR-IOV or DCB is on",
            "turn those off".to_owned(),
        ),
        "mlx5_core" => (
            "mlx5_core refuses native XDP with hardware GRO on",
            format!("run `ethtool -K {name} rx-gro-hw off`"),
        ),
        "bnxt_en" => (
            "bnxt_en refuses native XDP unless its channels are combined",
            format!("see `ethtool -l {name}`"),
        ),
        "bonding" => (
            "a bond has native XDP only in some bonding modes, and if every member has it free",
            "give --iface for each member".to_owned(),
        ),
        _ => return None,
    };
    Some(facts.not_native(cause, Some(remedy)))
}

/// When native mode takes the link down for a moment.
pub fn reset(facts: &Facts) -> Option<Problem> {
    let Facts { name, driver, .. } = facts;
    let other = format!("use --mode {}", facts.other_mode());
    let (when, remedy) = match &**driver {
        "ena" | "i40e" | "ice" | "igb" | "ixgbe" | "ixgbevf" | "mlx5_core" => (
            "as the program is attached or detached",
            format!("set pin, so that a restart does neither, or {other}"),
        ),
        "bnxt_en" | "gve" | "igc" => (
            "at each start, stop and reload that changes a rule or a list",
            format!("if that matters, {other}"),
        ),
        _ => return None,
    };
    Some(Problem::new(
        format!(
            "in native mode {driver} resets {name} {when}, and all of its traffic stops for a moment"
        ),
        remedy,
    ))
}

/// What is worth knowing once native mode is on.
pub fn side_effect(facts: &Facts) -> Option<Problem> {
    let queues = facts.channels.filter(|_| facts.driver == "virtio_net")?;
    (queues.transmit == queues.most_transmit).then(|| {
        Problem::new(
            "virtio_net has no spare queues, so replies sent in native mode share a lock",
            "if that is too slow, have the host add a queue for each CPU",
        )
    })
}

fn mtu_over(facts: &Facts, most: u32) -> Option<Problem> {
    let Facts { name, driver, mtu, .. } = facts;
    (*mtu > most).then(|| {
        facts.not_native(
            format!("{driver} allows native XDP up to MTU {most}, and {name} has {mtu}"),
            Some(format!("run `ip link set {name} mtu {most}`")),
        )
    })
}

fn lro(facts: &Facts) -> Option<Problem> {
    let Facts { name, driver, .. } = facts;
    facts.has_lro.then(|| {
        facts.not_native(
            format!("{driver} refuses native XDP with LRO on, as {name} has it"),
            Some(format!("run `ethtool -K {name} lro off`")),
        )
    })
}

/// These drivers set aside a transmit queue for XDP beside each one in use.
fn half_the_queues(facts: &Facts, setting: fn(u32) -> String) -> Option<Problem> {
    let Facts { name, driver, .. } = facts;
    let queues = facts.channels?;
    let (receive, transmit, most) = (queues.receive, queues.transmit, queues.most_transmit);
    (transmit > most / 2 || receive != transmit).then(|| {
facts.not_native(format!("{driver} allows native XDP with equal queues each way, at most half of its {most}, and {name} has {receive} in and {transmit} out"),
            (most >= 2).then(|| format!("run `ethtool -L {name} {}`, which interrupts traffic briefly", setting(most / 2))),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::interfaces::Channels;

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
        obstacles(facts).iter().map(|problem| command(problem.remedy.as_ref().unwrap())).collect()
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
    fn each_driver_has_the_mtu_of_its_source_until_it_learns_fragments() {
        for (driver, most, unlimited_from) in [
            ("hv_netvsc", 3506, None),
            ("ixgbe", 3050, None),
            ("i40e", 3050, Some(Kernel(6, 4))),
            ("ice", 3046, Some(Kernel(6, 3))),
            ("mlx5_core", 3498, Some(Kernel(6, 4))),
            ("igc", 1500, None),
        ] {
            let with = |mtu, kernel| commands(&Facts { kernel, ..card(driver, mtu, [2, 2, 2]) });
            assert!(with(most, Kernel(6, 1)).is_empty(), "{driver}");
            assert_eq!(with(most + 1, Kernel(6, 1)), [format!("ip link set ens5 mtu {most}")]);
            let new = with(9000, unlimited_from.unwrap_or(Kernel(6, 12)));
            assert_eq!(new.is_empty(), unlimited_from.is_some(), "{driver}");
        }
        let azure = Facts { has_lro: true, ..card("hv_netvsc", 1500, [2, 2, 2]) };
        assert_eq!(commands(&azure), ["ethtool -K ens5 lro off"]);
    }

    #[test]
    fn the_drivers_that_reset_the_link_are_known() {
        let when =
            |driver| reset(&card(driver, 1500, [2, 2, 2])).map(|it| it.cause.contains("reload"));
        let drivers = ["ixgbe", "mlx5_core", "bnxt_en", "gve", "virtio_net"];
        assert_eq!(drivers.map(when), [Some(false), Some(false), Some(true), Some(true), None]);
    }

    #[test]
    fn gve_needs_equal_queues_too() {
        assert_eq!(commands(&card("gve", 1460, [2, 2, 4])), ["use --mode generic"], "on 6.1");
        let card =
            |driver, mtu, queues| Facts { kernel: Kernel(6, 12), ..card(driver, mtu, queues) };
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
        assert!(suspicion(&new).unwrap().to_string().contains("guest_tso4"));
        assert!(side_effect(&new).unwrap().cause.contains("no spare queues"));
        assert!(side_effect(&card("virtio_net", 1500, [2, 2, 4])).is_none());
    }
}
