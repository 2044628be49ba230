//! The Kubernetes operator. `docs/operator.md` describes it.

mod api;
mod cluster;
mod connector;
mod context;
mod controller;
mod drift;
mod link;
mod login;
mod owned;
mod problem;
mod topic;
mod user;
mod workers;

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::api::{Cluster, Connector, Topic, User};
use crate::context::Context;
use crate::controller::{run, watch};

/// Runs Millstream clusters, topics, users and connectors on Kubernetes
#[derive(Debug, Parser)]
#[command(version, max_term_width = 100)]
struct Arguments {
    /// Print the definitions of its resources, and exit
    #[arg(long)]
    print_crds: bool,
    /// Look after every namespace, and not only its own
    #[arg(long)]
    all_namespaces: bool,
    /// How often to compare each resource with its cluster
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    resync: u64,
    /// How long every node must have been ready before the next restarts. DNS may give a restarted
    /// node's old address for that long
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    #[arg(value_parser = clap::value_parser!(u64).range(0..=3600))]
    settle: u64,
    /// The image of clusters that name none
    #[arg(long, default_value = concat!("millstream:", env!("CARGO_PKG_VERSION")))]
    image: String,
    /// What to log: off, error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", env = "MILLSTREAM_LOG_LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if arguments.print_crds {
        print!("{}", api::definitions());
        return ExitCode::SUCCESS;
    }
    tracing_subscriber::fmt()
        .with_max_level(arguments.log_level)
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .finish()
        // `kube` would repeat the resource's name at length on every line.
        .with(
            Targets::new().with_default(LevelFilter::TRACE).with_target("kube", LevelFilter::WARN),
        )
        .init();
    millstream_security::prepare_tls();
    match kube::Client::try_default().await {
        Ok(kube) => operate(kube, arguments).await,
        Err(error) => {
            eprintln!("error: cannot find Kubernetes; run in a pod, or set KUBECONFIG: {error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

async fn operate(
    kube: kube::Client,
    Arguments { all_namespaces, resync, settle, image, .. }: Arguments,
) {
    let topics = watch::<Topic>(&kube, all_namespaces);
    let context = Arc::new(Context {
        kube: kube.clone(),
        resync: Duration::from_secs(resync),
        settle: Duration::from_secs(settle),
        default_image: image,
        topics: topics.store(),
        links: Default::default(),
    });
    match all_namespaces {
        true => tracing::info!("looking after every namespace"),
        false => tracing::info!("looking after the namespace {}", kube.default_namespace()),
    }
    tokio::join!(
        run(watch::<Cluster>(&kube, all_namespaces), &context),
        run(topics, &context),
        run(watch::<User>(&kube, all_namespaces), &context),
        run(watch::<Connector>(&kube, all_namespaces), &context),
    );
}
