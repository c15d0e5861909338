//! Letting the agents in one network namespace know each other's TC programs.
//!
//! Each agent keeps its programs first on their hooks. Two on one interface would overtake each other for
//! ever, although neither hides a packet that it passes. Reading a program's name takes `CAP_SYS_ADMIN`, so
//! an agent instead listens on an abstract socket that is named after the program's id.

use std::{collections::BTreeMap, io};

use nix::unistd::geteuid;
use socket2::{Domain, SockAddr, Socket, Type};

#[derive(Default)]
pub struct Siblings {
    own: BTreeMap<u32, Option<Socket>>,
    /// The programs that have turned out to be another agent's. Nobody accepts, so each is asked only once.
    known: Vec<u32>,
}

fn socket_of(program: u32) -> io::Result<(Socket, SockAddr)> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    Ok((socket, SockAddr::unix(format!("\0limiter-agent/program/{program}"))?))
}

impl Siblings {
    /// Tells the other agents that exactly these `programs` are this one's.
    pub fn announce(&mut self, programs: &[u32]) {
        const BACKLOG: i32 = 1024;
        let listen = |program| {
            let (socket, name) = socket_of(program)?;
            socket.bind(&name).and_then(|()| socket.listen(BACKLOG)).map(|()| socket)
        };
        self.own.retain(|program, _| programs.contains(program));
        for &program in programs {
            self.own.entry(program).or_insert_with(|| listen(program).ok());
        }
    }

    /// Any user can take such a name, so only root's and this agent's own user's count.
    pub fn owns(&mut self, program: u32) -> bool {
        let listening_user = || {
            let (socket, name) = socket_of(program)?;
            socket.connect(&name)?;
            io::Result::Ok(rustix::net::sockopt::socket_peercred(&socket)?.uid.as_raw())
        };
        if !self.known.contains(&program)
            && listening_user().is_ok_and(|user| user == 0 || user == geteuid().as_raw())
        {
            self.known.push(program);
        }
        self.known.contains(&program)
    }
}
