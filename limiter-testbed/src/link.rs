//! A client and a server joined by veth.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Result;

use crate::frames::{CLIENT_MAC, SERVER_MAC, mac_text};
use crate::{Namespace, wait_until};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];
}

/// Two namespaces and a link between them, whose ends are `client0` and `server0`.
#[derive(Clone)]
pub struct Pair {
    pub client: Namespace,
    pub server: Namespace,
    pub link: Link,
}

impl Pair {
    pub fn new() -> Result<Self> {
        let (client, server) = (Namespace::new()?, Namespace::new()?);
        let link = Link::connect(&client, &server, 0)?;
        Ok(Self { client, server, link })
    }

    /// Makes this pair's client a router, behind which `client` is on the link that is returned. The
    /// router loses `one_in` so many large frames each way, and has an MTU of 1,300 that neither end
    /// knows of.
    pub fn behind_bad_path(&self, client: &Namespace, one_in: u32) -> Result<Link> {
        let (router, near) = (&self.client, &self.link);
        let far = Link::connect(client, router, 1)?;
        router.sysctl("net/ipv4/ip_forward", "1")?;
        router.sysctl("net/ipv6/conf/all/forwarding", "1")?;
        let lose = format!("meta length > 200 numgen inc mod {one_in} == 20 drop");
        router.nft(&format!(
            "add table inet path
             add chain inet path lossy {{ type filter hook forward priority 0; }}
             add rule inet path lossy iif {} {lose}
             add rule inet path lossy iif {} {lose}",
            near.client_iface, far.server_iface
        ))?;
        for family in Family::BOTH {
            let (from, to) = (far.client_ip(family, 0), near.server_ip(family));
            client.ip(&format!("route add {to} via {}", far.server_ip(family)))?;
            self.server.ip(&format!("route add {from} via {}", near.client_ip(family, 0)))?;
            for (end, iface) in [(from, &far.server_iface), (to, &near.client_iface)] {
                router.ip(&format!("route add {end} dev {iface} mtu lock 1300"))?;
            }
        }
        Ok(far)
    }

    /// Makes the client drop the packets that fit `what`, an nftables match, at its `hook`: `input`
    /// or `output`.
    pub fn lose(&self, hook: &str, what: &str) -> Result<()> {
        self.client.nft(&format!(
            "add table inet loss
             add chain inet loss {hook} {{ type filter hook {hook} priority 0; }}
             add rule inet loss {hook} {what} drop"
        ))?;
        Ok(())
    }

    /// Undoes every [`Pair::lose`].
    pub fn lose_nothing(&self) -> Result<()> {
        self.client.nft("delete table inet loss").map(drop)
    }

    /// Sends `count` small datagrams from the client's address number `client` to the server.
    pub fn send_udp(&self, family: Family, client: u8, port: u16, count: u64) -> Result<()> {
        let (from, to) = (self.link.client_ip(family, client), self.link.server(family, port));
        self.client.send_udp(from, to, count, 32)
    }
}

/// Two joined devices with IPv4 and IPv6 addresses. Neighbours are static and duplicate detection is off,
/// so the first packet sent is delivered at once.
#[derive(Clone)]
pub struct Link {
    pub client_iface: String,
    pub server_iface: String,
    number: u8,
}

impl Link {
    /// How many addresses of each family the client has.
    pub const CLIENTS: u8 = 4;

    /// Joins two namespaces. `number` tells apart the names and subnets of a namespace's links.
    pub fn connect(client: &Namespace, server: &Namespace, number: u8) -> Result<Self> {
        let (near, far) = (format!("client{number}"), format!("server{number}"));
        Self::named(client, &near, server, &far, number)
    }

    /// Joins two namespaces with a veth whose ends are `near` in the client and `far` in the server.
    pub fn named(
        client: &Namespace,
        near: &str,
        server: &Namespace,
        far: &str,
        number: u8,
    ) -> Result<Self> {
        // When both ends have the same index, the kernel takes up to a second to notice carrier.
        let index = 1000 + 2 * u32::from(number);
        client.ip(&format!(
            "link add {near} index {index} address {} type veth \
             peer name {far} index {} address {} netns {}",
            mac_text(CLIENT_MAC),
            index + 1,
            mac_text(SERVER_MAC),
            server.path(),
        ))?;
        Self::over(client, near, server, far, number)
    }

    /// Gives addresses to two Ethernet devices that already reach each other. They must have
    /// [`CLIENT_MAC`] and [`SERVER_MAC`], as those stacked on another link's ends do.
    pub fn over(
        client: &Namespace,
        near: &str,
        server: &Namespace,
        far: &str,
        number: u8,
    ) -> Result<Self> {
        let link = Self { client_iface: near.to_owned(), server_iface: far.to_owned(), number };
        let servers = Family::BOTH.map(|family| link.server_ip(family));
        let clients: Vec<_> = (0..Self::CLIENTS)
            .flat_map(|client| Family::BOTH.map(|family| link.client_ip(family, client)))
            .collect();
        configure(client, near, &clients, &servers, SERVER_MAC)?;
        configure(server, far, &servers, &clients, CLIENT_MAC)?;
        for (namespace, iface) in [(client, near), (server, far)] {
            let show = format!("link show dev {iface}");
            wait_until("carrier", || Ok(namespace.ip(&show)?.contains("state UP")))?;
        }
        Ok(link)
    }

    /// One of the client's addresses. Numbers 0 and 1 share a /24 or a /64; 2 and 3 share another.
    pub fn client_ip(&self, family: Family, client: u8) -> IpAddr {
        assert!(client < Self::CLIENTS, "the client has no address number {client}");
        self.address(family, 1 + client / 2, 1 + client % 2)
    }

    pub fn server_ip(&self, family: Family) -> IpAddr {
        self.address(family, 0, 1)
    }

    pub fn server(&self, family: Family, port: u16) -> SocketAddr {
        SocketAddr::new(self.server_ip(family), port)
    }

    fn address(&self, family: Family, subnet: u8, host: u8) -> IpAddr {
        let [number, wide_subnet, wide_host] = [self.number, subnet, host].map(u16::from);
        match family {
            Family::V4 => Ipv4Addr::new(10, self.number, subnet, host).into(),
            Family::V6 => Ipv6Addr::new(0xfd00, 0, number, wide_subnet, 0, 0, 0, wide_host).into(),
        }
    }
}

fn configure(
    namespace: &Namespace,
    iface: &str,
    own: &[IpAddr],
    peers: &[IpAddr],
    peer_mac: [u8; 6],
) -> Result<()> {
    let mut commands =
        vec![format!("link set {iface} addrgenmode none"), format!("link set {iface} up")];
    commands.extend(own.iter().map(|address| match address {
        IpAddr::V4(_) => format!("address add {address}/16 dev {iface}"),
        IpAddr::V6(_) => format!("address add {address}/48 dev {iface} nodad"),
    }));
    let mac = mac_text(peer_mac);
    let neighbour = |peer| format!("neighbour add {peer} lladdr {mac} dev {iface} nud permanent");
    commands.extend(peers.iter().map(neighbour));
    namespace.ip(&commands.join("\n")).map(drop)
}
