//! The way to one running cluster, which its topics, users and connectors share.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use millstream_client::{Client, ClientOptions, Security};
use millstream_placement::throttle::{self, Copying};
use millstream_placement::{Plan, Survey};
use millstream_resources::Rate;
use tokio::sync::Mutex;

use crate::login::Login;
use crate::problem::{Outcome, Problem};
use crate::workers::WorkerApi;

/// The next pass tries again.
const RETRY_TIMEOUT: Duration = Duration::from_secs(4);

/// All that a link depends on.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Access {
    pub(crate) bootstrap: String,
    /// The voters' own addresses, which also work while no pod is ready.
    pub(crate) addresses: String,
    pub(crate) ca: String,
    pub(crate) admin: Login,
    pub(crate) throttle: Option<Rate>,
    pub(crate) workers: Option<WorkerAccess>,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct WorkerAccess {
    pub(crate) url: String,
    pub(crate) ca: String,
    pub(crate) login: Login,
}

pub(crate) struct Link {
    pub(crate) cluster_uid: Option<String>,
    pub(crate) access: Access,
    pub(crate) client: Client,
    pub(crate) workers: Option<WorkerApi>,
    /// Whether the cluster did not answer its own last pass. Its topics and users then do not try,
    /// since their waits would leave no turns for those of other clusters.
    pub(crate) is_down: AtomicBool,
    /// Held from a survey until its moves have begun, so that two plans do not cross.
    pub(crate) planning: Mutex<()>,
}

impl Link {
    /// It connects when it is first used.
    pub(crate) fn new(cluster_uid: Option<String>, access: Access) -> Outcome<Self> {
        let Login { user, password } = &access.admin;
        let login = millstream_client::Login::scram_sha_512(user, password.expose());
        let config = ClientOptions::default()
            .client_id("millstream-operator")
            .security(Security::default().ca_pem(&access.ca).login(login))
            .retry_timeout(RETRY_TIMEOUT)
            .unreachable_timeout(RETRY_TIMEOUT);
        Ok(Self {
            cluster_uid,
            client: Client::over_tcp(&access.addresses, config)?,
            workers: access.workers.as_ref().map(WorkerApi::new).transpose()?,
            is_down: AtomicBool::new(false),
            planning: Mutex::new(()),
            access,
        })
    }

    pub(crate) async fn begin_moves(&self, survey: &Survey, plan: &Plan) -> Outcome {
        if let Some(Rate(rate)) = self.access.throttle {
            throttle::impose(&self.client, rate, &Copying::of(plan, survey)).await?;
        }
        tracing::info!("moving replicas of {} partitions", plan.len());
        let refusal =
            self.client.reassign_partitions(plan).await?.into_values().find_map(Result::err);
        refusal.map_or(Ok(()), |refusal| Err(Problem::failed(format!("cannot move {refusal}"))))
    }
}
