//! Where Redis is. The URL may hold passwords, so no message quotes any part of it.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use percent_encoding::percent_decode_str;

use super::values::Parsed;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;
const SCHEMES: &str = "a Redis URL starts with redis://, rediss://, redis+unix://, \
                       redis+sentinel:// or rediss+sentinel://";

#[derive(Clone, Default, Eq, PartialEq)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
}

#[derive(Clone, Debug, Eq, PartialEq)]
pub struct Host {
    pub name: String,
    pub port: u16,
}

#[derive(Clone, Eq, PartialEq)]
pub enum Servers {
    /// One server, or some members of a Redis Cluster.
    Hosts(Vec<Host>),
    Sentinels {
        hosts: Vec<Host>,
        master: String,
        login: Login,
    },
    Unix(PathBuf),
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Tls {
    Off,
    Verified,
    Unverified,
}

/// Both `Debug` and `Display` leave out the logins.
#[derive(Clone, Eq, PartialEq)]
pub struct RedisUrl {
    pub servers: Servers,
    pub login: Login,
    pub database: u16,
    pub tls: Tls,
}

impl RedisUrl {
    pub(super) fn parse(text: &str) -> Parsed<Self> {
        let (scheme, rest) = text.split_once("://").ok_or(SCHEMES)?;
        let scheme = scheme.to_ascii_lowercase();
        let (transport, kind) = scheme.split_once('+').unwrap_or((&scheme, ""));
        // The last @ counts, so that a password need not be escaped.
        let (login, rest) = match rest.rsplit_once('@') {
            Some((login, rest)) if !(kind == "unix" && login.starts_with('/')) => {
                if ends_in_option(login) {
                    return Err("write an @ in an option as %40".to_owned());
                }
                (Login::parse(login)?, rest)
            }
            _ => (Login::default(), rest),
        };
        let (rest, tls) = match (transport, rest.split_once('#')) {
            ("redis", None) => (rest, Tls::Off),
            ("rediss", None) => (rest, Tls::Verified),
            ("rediss", Some((rest, "insecure"))) => (rest, Tls::Unverified),
            ("redis" | "rediss", _) => {
                return Err(
                    "only #insecure may end a URL, with rediss; write other # as %23".into()
                );
            }
            _ => return Err(SCHEMES.to_owned()),
        };
        let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (servers, database) = match kind {
            "" | "cluster" => (Servers::Hosts(Host::parse_list(hosts, REDIS_PORT)?), path),
            "sentinel" => sentinels(hosts, path)?,
            "unix" if tls != Tls::Off => return Err(SCHEMES.to_owned()),
            "unix" if hosts.is_empty() && !path.is_empty() => {
                (Servers::Unix(decoded(rest)?.into()), "")
            }
            "unix" => return Err("write the whole path, as in redis+unix:///run/redis.sock".into()),
            _ => return Err(SCHEMES.to_owned()),
        };
        let mut url = Self { servers, login, database: database_number(database)?, tls };
        options.split('&').filter(|option| !option.is_empty()).try_for_each(|o| url.set(o))?;
        Ok(url)
    }

    fn set(&mut self, option: &str) -> Parsed<()> {
        let (name, value) = option.split_once('=').unwrap_or_default();
        let value = decoded(value)?;
        match (name, &mut self.servers) {
            ("db", _) => self.database = database_number(&value)?,
            ("user" | "username", _) => self.login.username = Some(value),
            ("pass" | "password", _) => self.login.password = Some(value),
            ("sentinel_username", Servers::Sentinels { login, .. }) => login.username = Some(value),
            ("sentinel_password", Servers::Sentinels { login, .. }) => login.password = Some(value),
            _ => {
                return Err("the options after ? are db, username and password, and for Sentinel \
                            sentinel_username and sentinel_password"
                    .to_owned());
            }
        }
        Ok(())
    }

    pub fn socket(&self) -> Option<&Path> {
        if let Servers::Unix(path) = &self.servers { Some(path) } else { None }
    }

    /// A server's message, which may repeat the command that it turned down.
    pub fn without_passwords(&self, message: String) -> String {
        let sentinel = match &self.servers {
            Servers::Sentinels { login, .. } => login.password.as_ref(),
            _ => None,
        };
        let passwords = self.login.password.iter().chain(sentinel).filter(|text| !text.is_empty());
        passwords.fold(message, |message, password| message.replace(password, "…"))
    }
}

/// Then what follows the @ may be the rest of a password, which must not be shown as a host.
fn ends_in_option(text: &str) -> bool {
    let Some((_, options)) = text.split_once('?') else { return false };
    let mut names = options.split(['?', '&']).filter_map(|option| option.split_once('='));
    names.any(|(name, _)| name.contains("pass") || name.contains("user"))
}

fn sentinels<'a>(hosts: &str, path: &'a str) -> Parsed<(Servers, &'a str)> {
    let (master, database) = path.split_once('/').unwrap_or((path, ""));
    if master.is_empty() {
        return Err("name the master, as in redis+sentinel://host1,host2/mymaster".to_owned());
    }
    let (hosts, master) = (Host::parse_list(hosts, SENTINEL_PORT)?, decoded(master)?);
    Ok((Servers::Sentinels { hosts, master, login: Login::default() }, database))
}

fn database_number(text: &str) -> Parsed<u16> {
    match text.trim_end_matches('/') {
        "" => Ok(0),
        number => number.parse().map_err(|_| "the database is a number, such as /0".to_owned()),
    }
}

fn decoded(text: &str) -> Parsed<String> {
    let text = percent_decode_str(text).decode_utf8();
    text.map(Into::into).map_err(|_| "a % escape is not UTF-8; write a plain % as %25".to_owned())
}

impl Login {
    /// A lone word is a password, as it is for `redis-cli`.
    fn parse(text: &str) -> Parsed<Self> {
        let (username, password) = text.split_once(':').unwrap_or(("", text));
        let given = |text: &str| (!text.is_empty()).then(|| decoded(text)).transpose();
        Ok(Self { username: given(username)?, password: given(password)? })
    }
}

impl Host {
    fn parse_list(text: &str, default_port: u16) -> Parsed<Vec<Self>> {
        let hosts = text.split(',').map(|host| Self::parse(host.trim(), default_port));
        hosts.collect::<Option<_>>().ok_or_else(|| {
            "a host is written like redis.example, 10.0.0.5:6379 or [fd00::5]:6379".to_owned()
        })
    }

    fn parse(text: &str, default_port: u16) -> Option<Self> {
        let (name, port) = match text.strip_prefix('[') {
            Some(rest) => rest.split_once(']')?,
            None => text.split_at(text.find(':').unwrap_or(text.len())),
        };
        let port = match port {
            "" => default_port,
            port => port.strip_prefix(':')?.parse().ok().filter(|&port| port != 0)?,
        };
        let is_name = |character: char| character.is_alphanumeric() || ".-_:".contains(character);
        (!name.is_empty() && name.chars().all(is_name)).then(|| Self { name: name.into(), port })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(formatter, "[{}]:{}", self.name, self.port),
            false => write!(formatter, "{}:{}", self.name, self.port),
        }
    }
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let scheme = if self.tls == Tls::Off { "redis" } else { "rediss" };
        let list = |hosts: &[Host]| hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(",");
        match &self.servers {
            Servers::Hosts(hosts) => write!(formatter, "{scheme}://{}", list(hosts)),
            Servers::Sentinels { hosts, master, .. } => {
                write!(formatter, "{scheme}+sentinel://{}/{master}", list(hosts))
            }
            Servers::Unix(path) => write!(formatter, "redis+unix://{}", path.display()),
        }
    }
}

impl fmt::Debug for RedisUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_names_its_servers_and_login() {
        for (text, shown, username, password, database) in [
            ("redis://cache", "redis://cache:6379", None, None, 0),
            (
                "REDIS://:p@s/s#w?d@[fd00::5]:7000/3",
                "redis://[fd00::5]:7000",
                None,
                Some("p@s/s#w?d"),
                3,
            ),
            (
                "rediss://me:a%3Ab@a, b:1/#insecure",
                "rediss://a:6379,b:1",
                Some("me"),
                Some("a:b"),
                0,
            ),
            ("redis+cluster://50%off@a", "redis://a:6379", None, Some("50%off"), 0),
            ("redis+unix:///r.sock?db=2&pass=a@b", "redis+unix:///r.sock", None, Some("a@b"), 2),
            ("redis+unix://me:pw@/r.sock", "redis+unix:///r.sock", Some("me"), Some("pw"), 0),
            (
                "redis+sentinel://:pw@a,b/main/1?sentinel_password=x",
                "redis+sentinel://a:26379,b:26379/main",
                None,
                Some("pw"),
                1,
            ),
        ] {
            let url = RedisUrl::parse(text).unwrap();
            assert_eq!(format!("{url:?}"), shown);
            assert_eq!(url.login.username.as_deref(), username, "{text}");
            assert_eq!(url.login.password.as_deref(), password, "{text}");
            assert_eq!(url.database, database, "{text}");
        }
    }

    #[test]
    fn a_message_loses_both_passwords() {
        let url = RedisUrl::parse("redis+sentinel://:one@a/main?sentinel_password=two").unwrap();
        assert_eq!(url.without_passwords("AUTH one, AUTH two".into()), "AUTH …, AUTH …");
    }

    #[test]
    fn a_mistake_is_named_without_repeating_the_text() {
        for (text, cause) in [
            ("hunter2@cache:6379", "starts with redis://"),
            ("http://:hunter2@cache", "starts with redis://"),
            ("redis://me:hunter2", "a host is written like"),
            ("redis://:hunter2@", "a host is written like"),
            ("redis://cache/hunter2", "the database is a number"),
            ("redis://cache?pasword=hunter2", "the options after ?"),
            ("redis://cache?password=a#hunter2", "%23"),
            ("redis+sentinel://a/main?sentinel_password=a@hunter2", "%40"),
            ("redis://cache/0?password=a@hunter2", "%40"),
            ("redis://me@cache?db=1&pass=a@hunter2", "%40"),
            ("redis+unix://run/r.sock?pass=hunter2", "the whole path"),
        ] {
            let error = RedisUrl::parse(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
