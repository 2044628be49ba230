//! Everything that is done to a cluster, by accident or by its operator.

use millstream_client::{Client, Election};
use millstream_protocol::{NodeId, TopicPartition};
use millstream_storage::{Disk, MemoryDisk};
use tokio::task::JoinSet;

use super::load::CLIENT_SITES;
use super::plan::{Loss, Plan, partitions};
use crate::world::{Cluster, Site, any_of, one_in, pause_ms, segment_files};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Kill,
    Stop,
    PowerCut,
    /// The power goes between two calls of whatever the disk is doing.
    PowerCutMidWrite,
    Blackout,
    FailSync,
    /// Every call on the disk fails until it is mended.
    DeadDisk,
    FullDisk,
    /// From the other nodes. Clients still reach it.
    Isolate,
    IsolateWholly,
    Split,
    CutOneWay,
    CutClients,
    SlowDown,
    ResetConnections,
    /// Requests are delayed, perhaps for so long that they are sent again on new connections.
    HoldConnections,
    Move,
    ElectPreferred,
    ChangeVoters,
    Wipe,
    FlipBit,
}

impl Fault {
    /// All but those that a plan's [`Loss`] brings.
    pub(super) const ALL: [Self; 19] = [
        Self::Kill,
        Self::Stop,
        Self::PowerCut,
        Self::PowerCutMidWrite,
        Self::Blackout,
        Self::FailSync,
        Self::DeadDisk,
        Self::FullDisk,
        Self::Isolate,
        Self::IsolateWholly,
        Self::Split,
        Self::CutOneWay,
        Self::CutClients,
        Self::SlowDown,
        Self::ResetConnections,
        Self::HoldConnections,
        Self::Move,
        Self::ElectPreferred,
        Self::ChangeVoters,
    ];

    fn destroys_data(self, loss: Loss) -> bool {
        match self {
            Self::Wipe | Self::FlipBit => true,
            Self::Stop => false,
            _ => loss == Loss::Unsynced && Self::ALL[..8].contains(&self),
        }
    }
}

pub(super) struct Nemesis<'a> {
    plan: &'a Plan,
    cluster: &'a Cluster,
    admin: Client,
    /// The operator's calls, which may take long.
    calls: JoinSet<()>,
    has_destroyed_data: bool,
}

impl<'a> Nemesis<'a> {
    pub(super) fn new(plan: &'a Plan, cluster: &'a Cluster) -> Self {
        Self {
            plan,
            cluster,
            admin: cluster.client(),
            calls: JoinSet::new(),
            has_destroyed_data: false,
        }
    }

    /// Heaps faults on each other, mending some as it goes and all at the end.
    pub(super) async fn play_round(&mut self) {
        for _ in 0..fastrand::u32(4..=14) {
            pause_ms(fastrand::u64(..=self.plan.max_fault_interval_ms)).await;
            let (fault, site) = (any_of(&self.plan.faults), any_of(&self.plan.sites()));
            let is_allowed = !fault.destroys_data(self.plan.loss)
                || !std::mem::replace(&mut self.has_destroyed_data, true);
            let fault = if is_allowed { fault } else { Fault::Isolate };
            tracing::info!("{fault:?} at node {site}");
            self.inflict(fault, site).await;
            if !one_in(3) {
                pause_ms(fastrand::u64(..=any_of(&[20, self.plan.max_fault_interval_ms, 6000])))
                    .await;
                self.mend(site);
            }
            if one_in(2) {
                tracing::info!("healing the network");
                self.cluster.wires.heal();
            }
        }
        tracing::info!("healing everything");
        self.cluster.wires.heal();
        self.plan.sites().into_iter().for_each(|site| self.mend(site));
        while self.calls.join_next().await.is_some() {}
        self.has_destroyed_data &= self.plan.loss == Loss::Damage;
    }

    fn mend(&self, site: Site) {
        tracing::info!("mending node {site}");
        let disk = self.cluster.disk(site);
        disk.heal();
        disk.set_capacity(None);
        disk.fill_up_to_reserve(false);
        self.cluster.start(site);
    }

    async fn inflict(&mut self, fault: Fault, site: Site) {
        let Self { cluster, plan, .. } = *self;
        let (wires, disk, nodes) = (&cluster.wires, cluster.disk(site), plan.sites());
        let clients: Vec<_> = CLIENT_SITES.collect();
        match fault {
            Fault::Kill => cluster.kill(site).await,
            Fault::Stop => cluster.stop(site).await,
            Fault::PowerCut => cluster.cut_power(&[site]).await,
            Fault::PowerCutMidWrite => {
                disk.halt_after(fastrand::u64(..20));
                for _ in (0..500).take_while(|_| !disk.is_halted()) {
                    pause_ms(1).await;
                }
                cluster.cut_power(&[site]).await;
            }
            Fault::Blackout if plan.loss == Loss::Unsynced => cluster.cut_power(&[site]).await,
            Fault::Blackout => {
                cluster.cut_power(&nodes).await;
                nodes.iter().filter(|other| **other != site).for_each(|other| self.mend(*other));
            }
            Fault::FailSync => disk.fail_sync_after(fastrand::u64(..8)),
            Fault::DeadDisk => disk.halt_after(fastrand::u64(..20)),
            Fault::FullDisk if one_in(2) => disk.fill_up_to_reserve(true),
            Fault::FullDisk => disk.set_capacity(Some(disk.used_bytes() + fastrand::u64(..4000))),
            Fault::Isolate => wires.separate(&[site], &nodes),
            Fault::IsolateWholly => wires.separate(&[site], &[nodes, clients].concat()),
            Fault::Split => {
                let (one, other): (Vec<_>, Vec<_>) = nodes.iter().partition(|_| fastrand::bool());
                // A node that is on neither side reaches both.
                wires.separate(&one, &other[usize::from(other.len() > 1 && one_in(2))..]);
            }
            Fault::CutOneWay if one_in(2) => nodes.iter().for_each(|other| wires.cut(site, *other)),
            Fault::CutOneWay => nodes.iter().for_each(|other| wires.cut(*other, site)),
            Fault::CutClients if one_in(2) => {
                clients.iter().for_each(|client| wires.cut(*client, site))
            }
            Fault::CutClients => clients.iter().for_each(|client| wires.cut(site, *client)),
            Fault::SlowDown => wires.slow_down(site, any_of(&[30, 300, 1500])),
            Fault::ResetConnections => wires.reset_some(site),
            Fault::HoldConnections if one_in(3) => wires.hold_connections(site),
            Fault::HoldConnections => clients.iter().for_each(|it| wires.hold_connections(*it)),
            Fault::Move => self.call(move_any_partition(self.admin.clone(), nodes)),
            Fault::ElectPreferred => {
                let admin = self.admin.clone();
                self.call(async move {
                    admin.elect_leaders(Election::Preferred, &partitions()).await.ok()
                });
            }
            Fault::ChangeVoters => {
                self.call(toggle_voter(self.admin.clone(), NodeId(site), plan.loss))
            }
            Fault::Wipe => cluster.replace_disk(site, MemoryDisk::new()).await,
            Fault::FlipBit => drop(flip_bit(&disk, &partitions()[fastrand::usize(..2)])),
        }
    }

    /// The cluster may well refuse, or not answer.
    fn call<T>(&mut self, call: impl Future<Output = Option<T>> + Send + 'static) {
        self.calls.spawn(async move { drop(call.await) });
    }
}

/// Internal topics move too, and with them the coordinators.
async fn move_any_partition(admin: Client, mut nodes: Vec<Site>) -> Option<()> {
    let topic = any_of(&admin.list_topics().await.ok()?);
    let partition = any_of(&topic.partitions);
    let name = TopicPartition::new(topic.name, partition.id);
    let moves = admin.list_reassignments().await.ok()?;
    let copies =
        moves.get(&name).map_or(partition.replicas.len(), |it| it.replicas.len() - it.adding.len());
    if moves.contains_key(&name) && one_in(2) {
        return admin.cancel_reassignments(&[name]).await.map(drop).ok();
    }
    fastrand::shuffle(&mut nodes);
    let target = nodes.into_iter().take(copies).map(NodeId).collect();
    admin.reassign_partitions(&[(name, target)].into()).await.map(drop).ok()
}

async fn toggle_voter(admin: Client, node: NodeId, loss: Loss) -> Option<()> {
    let voters = admin.describe_quorum().await.ok()?.voters;
    if !voters.iter().any(|voter| voter.id == node) {
        return admin.add_voter(node).await.ok();
    }
    // Fewer than three voters do not survive a lost disk, and these calls overlap.
    (loss != Loss::Wipes || node > NodeId(3)).then_some(())?;
    admin.remove_voter(node).await.ok()
}

fn flip_bit(disk: &MemoryDisk, partition: &TopicPartition) -> Option<()> {
    let file = fastrand::choice(segment_files(disk, partition))?;
    let bit = fastrand::choice(0..disk.size(&file).ok()? as usize * 8)?;
    disk.flip_bit(&file, bit as u64).ok()
}
