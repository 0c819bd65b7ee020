//! A Redis URL, checked. No message here quotes the URL, since any part of a mistyped one may be the password.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};
use rustls::ClientConfig;
use url::Url;

use super::tls::TlsFiles;
use crate::Result;
use crate::store::address::{DEFAULT_TIMEOUT, invalid, parse_timeout};

/// Where one server listens.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Endpoint {
    Tcp(String, u16),
    Unix(PathBuf),
}

/// What a URL says.
pub(super) struct Server {
    /// The whole URL, password and all.
    pub url: String,
    /// The server, or the nodes to ask for a cluster's layout.
    pub endpoints: Vec<Endpoint>,
    pub is_cluster: bool,
    pub login: RedisConnectionInfo,
    pub tls: Option<Arc<ClientConfig>>,
    pub timeout: Duration,
}

#[derive(Clone)]
pub(crate) struct Location {
    pub(super) name: String,
    pub(super) server: Arc<Server>,
}

impl Location {
    pub(crate) fn parse(name: &str, url: &str) -> Result<Self> {
        Ok(Self { name: name.into(), server: Arc::new(Server::parse(url)?) })
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.server.timeout
    }
}

fn bad_url(cause: impl fmt::Display) -> crate::Error {
    invalid(format!("the Redis URL is not valid: {cause}"))
}

impl Server {
    fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once("://").ok_or_else(|| bad_url("it lacks \"://\""))?;
        let scheme = scheme.to_ascii_lowercase();
        let (scheme, is_cluster) =
            scheme.strip_suffix("+cluster").map_or((&*scheme, false), |base| (base, true));
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
        let is_unix = scheme.ends_with("+unix");
        if tail.contains('#') || (tail.contains('@') && !is_unix) {
            return Err(bad_url("write / ? # @ in a password or an option as %2F %3F %23 %40"));
        }
        if is_unix && !authority.is_empty() {
            return Err(bad_url(
                "a socket is given as redis+unix:///path/to/socket?db=0&user=NAME&pass=PASSWORD",
            ));
        }
        if hosts.contains(',') && !is_cluster {
            return Err(bad_url("only redis+cluster:// takes several hosts"));
        }
        // An option that lacks its "?" would be taken for part of the address, which messages do show.
        let address = if is_unix { tail.split('?').next().unwrap_or(tail) } else { hosts };
        if address.contains(if is_unix { &['&', ';'][..] } else { &['&', ';', '='] }) {
            return Err(bad_url("options follow a \"?\", and a password goes in redis://:PASSWORD@host"));
        }

        let mut server = Self {
            url: text.into(),
            endpoints: Vec::new(),
            is_cluster,
            login: RedisConnectionInfo::default(),
            tls: None,
            timeout: DEFAULT_TIMEOUT,
        };
        // The `redis` crate would want its own TLS for `rediss`, and is only asked to read the URL.
        let plain = if is_unix { "redis+unix" } else { "redis" };
        for host in hosts.split(',') {
            let url = Url::parse(&format!("{plain}://{user}{}{tail}", host.trim())).map_err(bad_url)?;
            if server.endpoints.is_empty() {
                server.read_options(&url, matches!(scheme, "rediss" | "valkeys"), is_unix)?;
            }
            let info = url.into_connection_info().map_err(bad_url)?;
            server.login = info.redis_settings().clone();
            server.endpoints.push(match info.addr() {
                ConnectionAddr::Tcp(host, port) => Endpoint::Tcp(host.clone(), *port),
                ConnectionAddr::Unix(path) if path.file_name().is_some() => Endpoint::Unix(path.clone()),
                _ => return Err(bad_url("it names no socket")),
            });
        }
        match server.login.db() {
            ..=-1 => Err(bad_url("a database number is 0 or more")),
            1.. if is_cluster => Err(bad_url("a cluster has only database 0")),
            _ => Ok(server),
        }
    }

    fn read_options(&mut self, url: &Url, is_tls: bool, is_unix: bool) -> Result<()> {
        let mut files = TlsFiles::default();
        for (option, value) in url.query_pairs() {
            match &*option {
                "timeout" => self.timeout = parse_timeout(&value)?,
                "ca" if is_tls => files.ca = Some(value.into()),
                "cert" if is_tls => files.cert = Some(value.into()),
                "key" if is_tls => files.key = Some(value.into()),
                "db" | "user" | "pass" if is_unix => {}
                _ => {
                    return Err(bad_url(
                        "it has an unknown option. Every URL takes timeout; rediss:// also ca, cert and key; \
                         redis+unix:// also db, user and pass",
                    ));
                }
            }
        }
        self.tls = is_tls.then(|| files.config()).transpose()?;
        Ok(())
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "{}", path.display()),
        }
    }
}

/// The servers and the database, without the user, the password or any option.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Server { endpoints, is_cluster, login, tls, .. } = &*self.server;
        let (kind, before_db) = match endpoints[0] {
            Endpoint::Unix(_) => ("+unix", "?db="),
            Endpoint::Tcp(..) => (if *is_cluster { "+cluster" } else { "" }, "/"),
        };
        let hosts: Vec<_> = endpoints.iter().map(Endpoint::to_string).collect();
        write!(f, "redis{}{kind}://{}", if tls.is_some() { "s" } else { "" }, hosts.join(","))?;
        if login.db() == 0 { Ok(()) } else { write!(f, "{before_db}{}", login.db()) }
    }
}
