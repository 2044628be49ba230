//! `millstream serve`

mod listeners;
mod peers;
mod settings;

use std::path::PathBuf;

use millstream_broker::BrokerConfig;
use millstream_log::serving::Owner;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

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
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "MILLSTREAM_CONFIG")]
    config: Option<PathBuf>,
    /// One setting, such as num.partitions=6. --help lists them
    #[arg(long, value_name = "KEY=VALUE", value_parser = super::parse_pair)]
    set: Vec<(String, String)>,
}

impl Serve {
    pub(crate) async fn run(self, mut interrupt: Interrupt) -> Outcome {
        let mut settings = self.settings().map_err(Failure::Usage)?;
        raise_open_file_limit();
        // A port in use is the likeliest failure, and should leave no new directory behind.
        let listeners = listeners::bind(&settings.listen, &settings.advertise).await?;
        let cluster = peers::bind(&settings, &listeners).await?;
        let (node_id, rack) = (settings.node_id.unwrap_or(settings.broker.node_id), settings.rack);
        settings.broker = BrokerConfig { node_id, rack, cluster, ..settings.broker };
        // A node waits here for its cluster, for as long as that takes.
        let owner = tokio::select! {
            biased;
            owner = Owner::open(&settings.data, settings.broker) => owner?,
            _ = &mut interrupt => return Ok(()),
        };
        let broker = owner.broker();
        tracing::info!("serving the log at {}", settings.data.display());
        for Listener { name, socket, bound, advertised } in listeners {
            let address = advertised.to_string();
            broker.add_listener(name.as_str(), advertised);
            broker.serve_tcp(name.as_str(), socket);
            tracing::info!(listener = %name, advertised = %address, "listening on {bound}");
            if !bound.ip().is_loopback() {
                tracing::warn!("anyone who can reach {bound} can read, write and delete topics");
            }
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
        ] {
            if !values.is_empty() {
                settings.set(name, &values.join(","))?;
            }
        }
        self.set.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        Ok(settings)
    }
}

/// The usual soft limit of 1,024 is there for programs that use `select`.
fn raise_open_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}
