//! `millstream serve`

mod http;
mod listeners;
mod peers;
mod protection;
mod settings;

use std::path::PathBuf;

use futures::future::OptionFuture;
use millstream_broker::{Broker, BrokerConfig, ConnectionInfo};
use millstream_client::ClientOptions;
use millstream_log::serving::{Owner, log_through};
use millstream_security::Secret;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;

use self::listeners::Listener;
use self::settings::Settings;
use crate::failure::{Failure, Outcome};
use crate::signals::Interrupt;

/// Run a broker that speaks the Kafka protocol
///
/// Each setting can come from the --config file, from a variable such as MILLSTREAM_LISTEN or
/// MILLSTREAM_NUM_PARTITIONS, or from a flag. The later of these wins.
#[derive(clap::Args, Debug)]
#[command(after_long_help = settings::reference())]
pub(crate) struct Serve {
    /// The log's directory, created if need be [default: ./millstream-data]
    #[arg(long, value_name = "DIR")]
    data: Option<String>,
    /// Where to accept clients. Repeat it with names for several listeners [default:
    /// 127.0.0.1:9092]
    #[arg(long, value_name = "[NAME=]HOST:PORT")]
    listen: Vec<String>,
    /// The address at which clients reach a listener [default: where it listens]
    #[arg(long, value_name = "[NAME=]HOST:PORT")]
    advertise: Vec<String>,
    /// This node's id in its cluster [default: 1]
    #[arg(long, value_name = "N")]
    node_id: Option<String>,
    /// Run as a node of the cluster that has these voters, at these addresses for other nodes. A
    /// voter listens at its own entry
    #[arg(long, value_name = "ID@HOST:PORT,…")]
    peers: Vec<String>,
    /// Where to accept other nodes. With it, a node that is not among --peers joins as a broker
    /// only [default: its entry in --peers]
    #[arg(long, value_name = "HOST:PORT")]
    peer_listen: Option<String>,
    /// The address at which other nodes reach a broker-only node [default: where it listens]
    #[arg(long, value_name = "HOST:PORT")]
    peer_advertise: Option<String>,
    /// This node's failure domain. A partition's replicas go to different ones
    #[arg(long, value_name = "NAME")]
    rack: Option<String>,
    /// Where to serve the console, the schema registry, /metrics, /healthz, /readyz and /syncz
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<String>,
    /// Speak TLS on every port, with the certificate in this PEM file, which may hold its key too
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<String>,
    /// The file of that key
    #[arg(long, value_name = "FILE")]
    tls_key: Option<String>,
    /// The CAs of other nodes' and clients' certificates
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<String>,
    /// How clients say who they are: sasl, certificate, sasl+certificate or none. It turns ACLs on.
    /// With a name it is for one listener, or for `http`
    #[arg(long, value_name = "[NAME=]METHOD")]
    auth: Vec<String>,
    /// A user who may do anything. It is added with the password in MILLSTREAM_ADMIN_PASSWORD, if
    /// it is missing
    #[arg(long, value_name = "NAME")]
    admin: Option<String>,
    /// Listen beyond loopback without asking who is there
    #[arg(long)]
    allow_anonymous: bool,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "MILLSTREAM_CONFIG")]
    config: Option<PathBuf>,
    /// One setting, such as num.partitions=6. --help lists them
    #[arg(long, value_name = "KEY=VALUE", value_parser = super::parse_pair)]
    set: Vec<(String, String)>,
}

impl Serve {
    pub(crate) async fn run(self, mut interrupt: Interrupt) -> Outcome {
        let settings = self.settings().map_err(Failure::Usage)?;
        raise_open_file_limit();
        // A port in use is the likeliest failure, and should leave no new directory behind.
        let listeners = listeners::bind(&settings.listen, &settings.advertise).await?;
        let protection = &settings.protection;
        let (tls, admin) = (
            protection.load_tls().map_err(Failure::Usage)?,
            protection.admin().map_err(Failure::Usage)?,
        );
        let names =
            listeners.iter().map(|it| &*it.name).chain(settings.http.as_ref().map(|_| http::NAME));
        protection.check_names(&Vec::from_iter(names)).map_err(Failure::Usage)?;
        let guards =
            listeners.iter().map(|it| protection.listener(&it.name, it.bound, tls.as_ref()));
        let guards: Vec<_> = guards.collect::<Result<_, _>>().map_err(Failure::Usage)?;
        let port =
            settings.http.as_deref().map(|address| http::bind(address, protection, tls.as_ref()));
        let port = OptionFuture::from(port).await.transpose()?;
        let config = BrokerConfig {
            node_id: settings.node_id.unwrap_or(settings.broker.node_id),
            rack: settings.rack.clone(),
            cluster: peers::bind(&settings, &listeners, tls.as_ref()).await?,
            security: protection.broker(),
            ..settings.broker.clone()
        };
        let (security, shown) = (config.security.clone(), listeners[0].name.clone());
        if security.enforces_acls && security.super_users.is_empty() {
            tracing::warn!(
                "ACLs are on, and no user may do what they do not allow; name one with --admin"
            );
        }
        // A node waits here for its cluster, for as long as that takes.
        let mut early = JoinSet::new();
        let owner = tokio::select! {
            biased;
            owner = Owner::open(&settings.data, config) => owner?,
            _ = &mut interrupt => return Ok(()),
            Some(()) = OptionFuture::from(port.as_ref().map(|it| it.listener.serve(http::starting(), &mut early))) => unreachable!("it serves for ever"),
        };
        let broker = owner.broker();
        tracing::info!("serving the log at {}", settings.data.display());
        listeners
            .iter()
            .for_each(|it| broker.add_listener(it.name.as_str(), it.advertised.clone()));
        if admin.is_some() || guards.iter().any(|it| it.needs_login) {
            add_admin(broker, &shown, admin).await?;
        }
        let mut _serving_http = None;
        if let Some(port) = port {
            let routes =
                http::routes(&port, broker, &shown, tls, security.names_by_subject).await?;
            tracing::info!("the console is at {}", port.listener.url());
            _serving_http = Some(port.listener.spawn(routes));
        }
        for (Listener { name, socket, bound, advertised }, guard) in
            listeners.into_iter().zip(guards)
        {
            broker.serve_secured(name.as_str(), socket, guard);
            tracing::info!(listener = %name, advertised = %advertised, "listening on {bound}");
        }
        let failure = tokio::select! {
            _ = interrupt => None,
            failure = broker.failed() => Some(failure),
        };
        tracing::info!("stopping");
        owner.close().await?;
        tracing::info!("stopped");
        failure.map_or(Ok(()), |failure| Err(Failure::Failed(failure.to_string())))
    }

    fn settings(self) -> Result<Settings, String> {
        let mut settings = Settings::default();
        if let Some(path) = &self.config {
            settings.read_file(path)?;
        }
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        for warning in settings.read_environment(variables)? {
            tracing::warn!("{warning}");
        }
        for (name, values) in [
            ("data", Vec::from_iter(self.data)),
            ("listen", self.listen),
            ("advertise", self.advertise),
            ("node.id", Vec::from_iter(self.node_id)),
            ("peers", self.peers),
            ("peer.listen", Vec::from_iter(self.peer_listen)),
            ("peer.advertise", Vec::from_iter(self.peer_advertise)),
            ("rack", Vec::from_iter(self.rack)),
            ("http", Vec::from_iter(self.http)),
            ("tls.cert", Vec::from_iter(self.tls_cert)),
            ("tls.key", Vec::from_iter(self.tls_key)),
            ("tls.ca", Vec::from_iter(self.tls_ca)),
            ("auth", self.auth),
            ("admin.user", Vec::from_iter(self.admin)),
            ("allow.anonymous", Vec::from_iter(self.allow_anonymous.then(|| "true".into()))),
        ] {
            if !values.is_empty() {
                settings.set(name, &values.join(","))?;
            }
        }
        if self.set.iter().any(|(name, _)| name == "admin.password") {
            return Err(
                "others can see flags: use MILLSTREAM_ADMIN_PASSWORD or admin.password.file".into(),
            );
        }
        self.set.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        Ok(settings)
    }
}

/// A password that has since been changed stays so.
async fn add_admin(broker: &Broker, listener: &str, admin: Option<(&str, &Secret)>) -> Outcome {
    let log =
        log_through(broker, ConnectionInfo::new(listener, "this node"), ClientOptions::default());
    let users = log.client().list_users().await?;
    match admin {
        Some((user, password)) if users.iter().all(|it| it.name != user) => {
            log.client().set_password(user, password.expose()).await?;
        }
        None if users.is_empty() => tracing::warn!(
            "nobody can log in, since there are no users; give --admin and MILLSTREAM_ADMIN_PASSWORD"
        ),
        _ => {}
    }
    Ok(())
}

/// The usual soft limit of 1,024 is there for programs that use `select`.
fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}
