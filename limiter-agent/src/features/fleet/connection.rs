//! Reaching the Redis that a URL names: directly, through its Sentinels, or as a Redis Cluster.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, anyhow, ensure};
use limiter_policy::{Host, Login, RedisUrl, Servers, Tls};
use redis::{
    Client, ConnectionAddr, ConnectionInfo, ConnectionLike, IntoConnectionInfo,
    RedisConnectionInfo, Value, cluster::ClusterClient, io::tcp::TcpSettings,
};

const TIMEOUT: Duration = Duration::from_secs(1);

pub struct Connection {
    pub redis: Box<dyn ConnectionLike + Send>,
    pub is_cluster: bool,
}

impl Connection {
    pub fn open(url: &RedisUrl) -> Result<Self> {
        let info = |address| settings(address, &url.login, url.database);
        let single = |redis| Self { redis: Box::new(redis), is_cluster: false };
        match &url.servers {
            Servers::Unix(path) => Ok(single(connect(info(ConnectionAddr::Unix(path.clone()))?)?)),
            Servers::Sentinels { hosts, master, login } => first_to_work(hosts, |sentinel| {
                let master =
                    ask_for_master(settings(address(sentinel, url.tls), login, 0)?, master)?;
                let redis = connect(info(address(&master, url.tls))?)
                    .and_then(|mut redis| check_role(&hello(&mut redis)?).map(|()| redis));
                Ok(single(redis.with_context(|| format!("its master {master}"))?))
            }),
            Servers::Hosts(hosts) => first_to_work(hosts, |host| {
                let info = info(address(host, url.tls))?;
                let mut redis = connect(info.clone())?;
                let hello = hello(&mut redis)?;
                if says(&hello, "mode", "cluster") {
                    return join_cluster(info);
                }
                check_role(&hello).map(|()| single(redis))
            }),
        }
    }
}

type Hello = HashMap<String, Value>;

fn hello(redis: &mut redis::Connection) -> Result<Hello> {
    Ok(redis::cmd("HELLO").query(redis)?)
}

fn says(hello: &Hello, field: &str, expected: &str) -> bool {
    matches!(hello.get(field), Some(Value::BulkString(value)) if value == expected.as_bytes())
}

/// A Sentinel that is behind the times names a former master, which has become a replica. Redis's guide for
/// clients asks `ROLE`. `HELLO` says the same, and needs no further right in an ACL.
fn check_role(hello: &Hello) -> Result<()> {
    ensure!(!says(hello, "role", "replica"), "it is a replica, and not the master");
    Ok(())
}

fn first_to_work<T>(hosts: &[Host], attempt: impl Fn(&Host) -> Result<T>) -> Result<T> {
    let mut causes = Vec::new();
    for host in hosts {
        match attempt(host) {
            Ok(result) => return Ok(result),
            Err(error) if hosts.len() == 1 => return Err(error),
            Err(error) => causes.push(format!("{host}: {error:#}")),
        }
    }
    Err(anyhow!(causes.join("; ")))
}

fn address(Host { name, port }: &Host, tls: Tls) -> ConnectionAddr {
    let (host, port, insecure) = (name.clone(), *port, tls == Tls::Unverified);
    match tls {
        Tls::Off => ConnectionAddr::Tcp(host, port),
        _ => ConnectionAddr::TcpTls { host, port, insecure, tls_params: None },
    }
}

fn settings(address: ConnectionAddr, login: &Login, database: u16) -> Result<ConnectionInfo> {
    let mut redis = RedisConnectionInfo::default().set_db(database.into()).set_skip_set_lib_name();
    if let Some(username) = &login.username {
        redis = redis.set_username(username);
    }
    if let Some(password) = &login.password {
        redis = redis.set_password(password);
    }
    let tcp = TcpSettings::default().set_nodelay(true);
    Ok(address.into_connection_info()?.set_redis_settings(redis).set_tcp_settings(tcp))
}

fn connect(info: ConnectionInfo) -> Result<redis::Connection> {
    let connection = Client::open(info)?.get_connection_with_timeout(TIMEOUT)?;
    connection.set_read_timeout(Some(TIMEOUT))?;
    connection.set_write_timeout(Some(TIMEOUT))?;
    Ok(connection)
}

/// The crate's own Sentinel client would wait for ever on a frozen Sentinel.
fn ask_for_master(sentinel: ConnectionInfo, master: &str) -> Result<Host> {
    let mut question = redis::cmd("SENTINEL");
    question.arg("GET-MASTER-ADDR-BY-NAME").arg(master);
    let answer: Option<(String, u16)> = question.query(&mut connect(sentinel)?)?;
    let (name, port) = answer.context("the Sentinel knows no master of that name")?;
    Ok(Host { name, port })
}

fn join_cluster(member: ConnectionInfo) -> Result<Connection> {
    let client = ClusterClient::builder([member])
        .connection_timeout(TIMEOUT)
        .response_timeout(TIMEOUT)
        .tcp_settings(TcpSettings::default().set_nodelay(true))
        .retries(2)
        .max_retry_wait(100)
        .min_retry_wait(10)
        .build()?;
    Ok(Connection { redis: Box::new(client.get_connection()?), is_cluster: true })
}
