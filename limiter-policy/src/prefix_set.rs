//! Prefixes that are quick to search, however many they are.

use std::net::IpAddr;

use ipnet::IpNet;

/// Sorted ranges that neither overlap nor touch.
pub struct PrefixSet(Vec<(IpAddr, IpAddr)>);

fn successor(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(address) => IpAddr::V4(address.to_bits().saturating_add(1).into()),
        IpAddr::V6(address) => IpAddr::V6(address.to_bits().saturating_add(1).into()),
    }
}

impl PrefixSet {
    pub fn new(prefixes: impl IntoIterator<Item = IpNet>) -> Self {
        let mut ranges: Vec<_> =
            prefixes.into_iter().map(|it| (it.network(), it.broadcast())).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= successor(kept.1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(ranges)
    }

    /// The first range that ends at or after `address`.
    fn reaching(&self, address: IpAddr) -> Option<&(IpAddr, IpAddr)> {
        self.0.get(self.0.partition_point(|&(_, last)| last < address))
    }

    pub fn holds(&self, address: IpAddr) -> bool {
        self.covers(&address.into())
    }

    pub fn covers(&self, prefix: &IpNet) -> bool {
        self.reaching(prefix.broadcast()).is_some_and(|&(first, _)| first <= prefix.network())
    }

    pub fn meets(&self, prefix: &IpNet) -> bool {
        self.reaching(prefix.network()).is_some_and(|&(first, _)| first <= prefix.broadcast())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_join_and_families_do_not() {
        let prefix = |text: &str| text.parse::<IpNet>().unwrap();
        let set =
            PrefixSet::new(["10.0.1.0/24", "10.0.0.0/24", "255.0.0.0/8", "::/127"].map(prefix));
        let answers = |text| (set.covers(&prefix(text)), set.meets(&prefix(text)));
        assert_eq!(answers("10.0.0.0/23"), (true, true));
        assert_eq!(answers("10.0.0.0/22"), (false, true));
        assert_eq!(answers("10.0.2.0/24"), (false, false));
        assert_eq!([answers("::1/128"), answers("::2/128")], [(true, true), (false, false)]);
    }
}
