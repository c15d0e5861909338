//! Every long-lived task and thread of the agent, and what happens when it dies.

/// The names appear in the log and in events. Linux shows the first 15 bytes of a thread's name.
#[derive(Clone, Copy, Debug, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Task {
    // Tasks on the main thread. `Agent::spawn_tasks` starts them all.
    /// Attaches to interfaces as they appear, and notices a `detach`.
    Interfaces,
    /// Reloads the configuration on SIGHUP.
    Sighup,
    /// Removes expired bans.
    BanExpiry,
    /// Makes room in the table of buckets.
    Sweeper,
    /// Grows and shrinks that table.
    Resizer,
    /// Adds up the sample of packets, for `top` and the events about crowds.
    Traffic,
    /// Removes spliced connections that are over, and rotates the cookies' secret.
    Splices,
    /// Removes closed connections from the counts of `max_open`.
    ConnLimit,
    /// Writes an event when a key begins or stops being refused.
    RefusalEvents,
    /// Writes an event when Redis goes down or comes back.
    RedisEvents,
    /// Logs a summary of what is being refused.
    Summary,
    /// Warns when a table is full.
    Pressure,
    /// Warns when a rule or an interface misses its traffic.
    Audit,
    /// Copies the kernel program's debug lines to the log.
    KernelLog,
    /// Serves the control socket.
    Control,
    /// Serves `/metrics` and `/healthz`.
    Metrics,
    /// Tells systemd that the agent is alive.
    Watchdog,

    // Threads. Each starts when it is first needed.
    /// Releases the packets that leaky buckets delay.
    Releaser,
    /// Finds the servers' sockets for `max_open`.
    ConnTracer,
    /// Learns regulars, and stores them.
    Regulars,
    /// Syncs buckets with Redis.
    Fleet,
    /// Writes the log, and the totals at exit.
    Output,
    /// Writes the event files.
    Events,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum OnDeath {
    /// Start it again after a pause. If it keeps dying, stop the agent.
    Restart,
    StopAgent,
}

impl Task {
    pub fn on_death(self) -> OnDeath {
        match self {
            // These die when a panic has damaged the rules or the bans, whichever task or command it
            // came from. The kernel may then hold part of a change, which only a new start repairs.
            Self::Interfaces | Self::Sighup | Self::BanExpiry => OnDeath::StopAgent,
            // A packet that it has lost would count against the kernel's queue for ever.
            Self::Releaser => OnDeath::StopAgent,
            // These read the kernel's state afresh in each round, or only report on it.
            Self::Sweeper
            | Self::Resizer
            | Self::Traffic
            | Self::Splices
            | Self::ConnLimit
            | Self::ConnTracer
            | Self::RefusalEvents
            | Self::RedisEvents
            | Self::Summary
            | Self::Pressure
            | Self::Audit
            | Self::KernelLog
            | Self::Control
            | Self::Metrics
            | Self::Watchdog
            | Self::Events
            | Self::Regulars
            | Self::Output => OnDeath::Restart,
            // It connects again and catches up, as it does after an outage of Redis.
            Self::Fleet => OnDeath::Restart,
        }
    }
}
