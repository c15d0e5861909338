//! The kernel's side of shared buckets, with the test in the place of Redis.

use std::{collections::BTreeMap, net::Ipv4Addr, time::Duration};

use limiter_agent::datapath::{Options, Simulator};
use limiter_common::{
    command::{Command, Operation, Target},
    fleet::{DirtyKey, units_in},
    meter::State,
    state::{Address, Bucket, Key},
    time::Moment,
};

use crate::{MAX_KEYS, START, file_policy, packets::*, passed};

pub fn node(configuration: &str) -> Simulator {
    let options = Options { fleet: true, ..Options::new(MAX_KEYS) };
    let node = Simulator::new(file_policy(configuration), options).unwrap();
    node.shared_buckets.set_lease(Moment(u64::MAX));
    node
}

/// The units that each rule has to report, of the keys that the kernel has named.
pub fn sync(node: &Simulator) -> BTreeMap<String, u64> {
    let (shared, mut units) = (node.shared_buckets.lock(), BTreeMap::new());
    node.shared_buckets.dirty_keys().unwrap().drain(usize::MAX, |DirtyKey { target, .. }, _| {
        let rule = shared.owner_of(&target).unwrap();
        let mut collect = [rule.command(Operation::COLLECT, target)];
        shared.run(&mut collect).unwrap();
        *units.entry(rule.name.clone()).or_default() += units_in(collect[0].bucket.unsynced);
    });
    units.retain(|_, units| *units > 0);
    units
}

pub fn raise(node: &Simulator, key: Key, [full_at, penalty_ends]: [Moment; 2]) {
    let (shared, policy) = (node.shared_buckets.lock(), node.policy());
    let rule = shared.rules().iter().find(|rule| rule.id == key.rule);
    let rule = rule.unwrap_or_else(|| panic!("{key:?} is not shared in {policy:?}"));
    let target = rule.target_of(&rule.name_of(&Target::key(key)));
    let bucket = Bucket { state: State(full_at.0), refusal_ends: penalty_ends, unsynced: 0 };
    shared.run(&mut [Command { bucket, ..rule.command(Operation::RAISE, target) }]).unwrap();
}

const FIVE_AN_HOUR: &str =
    "redis = 'redis://192.0.2.1'\n[[rule]]\nport = 80\nrate = '5/hour'\ncluster = true";

/// Tells the node of ten times as many keys as it has room for. Returns the rule's key for [`CLIENT`].
fn learn_a_crowd(node: &Simulator) -> Key {
    let key = node.explain(&udp(80, 0).from(CLIENT), START).unwrap().rulings[0].key;
    let full_at = Moment::from_nanos((START + Duration::from_mins(12)).as_nanos() as u64);
    for number in 0..10 * MAX_KEYS {
        let address = Address::v4(Ipv4Addr::from_bits(10 << 24 | number).octets());
        raise(node, Key { address, ..key }, [full_at, Moment::UNSET]);
    }
    key
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn keys_that_the_fleet_tells_of_evict_nobody() {
    let (node, frame) = (node(FIVE_AN_HOUR), udp(80, 0).from(CLIENT));
    assert_eq!(passed(&node, &frame, 9, Duration::ZERO), 5);
    learn_a_crowd(&node);
    node.shared_buckets.set_lease(Moment::UNSET);
    assert_eq!(passed(&node, &frame, 9, Duration::from_secs(1)), 0);
}

#[test]
#[ignore = "needs root: run `cargo xtask test`"]
fn a_key_that_finds_the_table_full_is_still_shared() {
    let node = node(FIVE_AN_HOUR);
    let key = learn_a_crowd(&node);
    sync(&node);
    assert_eq!(passed(&node, &udp(80, 0).from("192.0.2.8"), 3, Duration::ZERO), 3);
    assert_eq!(sync(&node), [("port-80".to_owned(), 3)].into());

    let drained = Moment::from_nanos((START + Duration::from_hours(1)).as_nanos() as u64);
    raise(&node, Key { address: Address::v4([192, 0, 2, 9]), ..key }, [drained, Moment::UNSET]);
    assert_eq!(passed(&node, &udp(80, 0).from("192.0.2.9"), 3, Duration::ZERO), 0);
}
