//! Decides which members take part, and speaks for them in the group's protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use millstream_client::{Assignor, PartitionCounts, Share, Subscription};
use millstream_protocol::{PartitionId, TopicPartition};
use parking_lot::Mutex;

use super::messages::{decode, encode};
use super::placement::{Candidate, place};
use super::{Application, Decision, SectionShape, Verdict};
use crate::format::Task;

/// Partitions on their way between members, and the id of the member that each is going to.
pub(super) type Handovers = BTreeMap<TopicPartition, String>;

/// The assignor of an app's group.
pub struct AppAssignor {
    application: Arc<Mutex<Application>>,
    handovers: Handovers,
}

impl AppAssignor {
    /// The name of the group's protocol.
    pub const NAME: &str = "millstream-app";

    /// One that sends whatever `application` says at each join.
    pub fn new(application: Arc<Mutex<Application>>) -> Self {
        Self { application, handovers: Handovers::new() }
    }
}

impl Assignor for AppAssignor {
    fn name(&self) -> &str {
        Self::NAME
    }

    fn user_data(&mut self) -> Option<Bytes> {
        Some(encode(&*self.application.lock()))
    }

    fn assign(
        &mut self,
        members: &[Subscription],
        topics: &PartitionCounts,
    ) -> millstream_client::Result<Vec<Share>> {
        Ok(assign(members, topics, &mut self.handovers))
    }
}

struct Member<'a> {
    subscription: &'a Subscription,
    application: Application,
    decision: Decision,
    partitions: Vec<TopicPartition>,
}

impl<'a> Member<'a> {
    fn new(subscription: &'a Subscription, topics: &PartitionCounts) -> Self {
        let application =
            decode::<Application>("this member's application", subscription.user_data.as_ref());
        let (application, verdict) = match application {
            Ok(application) => {
                let refusal = outgrown(&application.profile.shape, topics);
                (application, refusal.map_or(Verdict::Admitted, Verdict::Refused))
            }
            Err(cause) => {
                let problem = format!("the group's leader says that {cause}");
                (Application::default(), Verdict::Refused(problem))
            }
        };
        let fingerprint = application.fingerprint;
        let decision = Decision { fingerprint, verdict, ..Decision::default() };
        Self { subscription, application, decision, partitions: Vec::new() }
    }

    fn is_admitted(&self) -> bool {
        self.decision.verdict == Verdict::Admitted
    }

    fn has_tasks(&self) -> bool {
        !self.subscription.owned.is_empty()
    }

    fn shape(&self) -> &[SectionShape] {
        &self.application.profile.shape
    }

    fn candidate(&self, handovers: &Handovers) -> Candidate<'_> {
        let task = |at: &TopicPartition| {
            let leads = |it: &SectionShape| it.inputs.first().is_some_and(|it| **it == *at.topic);
            Some(Task { section: self.shape().iter().position(leads)?, partition: at.partition.0 })
        };
        let coming = handovers.iter().filter(|(_, to)| **to == self.subscription.member_id);
        let owned = self.subscription.owned.iter().chain(coming.map(|(at, _)| at));
        let owned = owned.filter_map(task).collect();
        Candidate { application: &self.application, owned }
    }
}

/// A move takes two rounds. `handovers` carries it from the first to the second, which could
/// otherwise find another balance and stop more tasks, and so on for ever.
pub(super) fn assign(
    subscriptions: &[Subscription],
    topics: &PartitionCounts,
    handovers: &mut Handovers,
) -> Vec<Share> {
    let owned: BTreeSet<_> = subscriptions.iter().flat_map(|it| &it.owned).collect();
    handovers.retain(|at, _| !owned.contains(at));
    let mut members: Vec<_> = subscriptions.iter().map(|it| Member::new(it, topics)).collect();
    judge_claims(&mut members);
    choose_topology(&mut members);
    share_out(&mut members, handovers);
    handovers.clear();
    for Member { subscription, partitions, .. } in &members {
        let is_moving = |at: &&_| owned.contains(at) && !subscription.owned.contains(at);
        let moving = partitions.iter().filter(is_moving);
        handovers.extend(moving.map(|at| (at.clone(), subscription.member_id.clone())));
    }
    let share = |it: Member<'_>| Share::new(it.partitions).with_user_data(encode(&it.decision));
    members.into_iter().map(share).collect()
}

/// Says which input has partitions that `shape` has no task for, and that would go unread.
fn outgrown(shape: &[SectionShape], topics: &PartitionCounts) -> Option<String> {
    let mut inputs = shape.iter().flat_map(|it| it.inputs.iter().map(|topic| (topic, it.tasks)));
    let (topic, _) = inputs.find(|(topic, tasks)| topics.get(topic.as_str()) > Some(tasks))?;
    Some(format!("{topic} gained partitions after the app started; restart every instance"))
}

fn judge_claims(members: &mut [Member<'_>]) {
    let others = members.len().saturating_sub(1);
    let holder = members.iter().enumerate().find_map(|(index, member)| {
        let Application { profile, holds_claim, .. } = &member.application;
        // A holder that was dropped from the group may find others at work on its return.
        let is_undisputed = || (0..=others).all(|it| it == index || !members[it].has_tasks());
        let is_granted = || others == 0 || (*holds_claim && is_undisputed());
        let claim = profile.claim.as_ref().filter(|_| is_granted())?;
        Some((index, format!("the app is held for {}", claim.purpose)))
    });
    for (index, member) in members.iter_mut().enumerate().filter(|(_, it)| it.is_admitted()) {
        member.decision.verdict = match (&holder, &member.application.profile.claim) {
            (Some((holder, _)), _) if *holder == index => Verdict::Admitted,
            (Some((_, held)), Some(_)) => Verdict::Refused(held.clone()),
            (Some((_, held)), None) => Verdict::Waits(held.clone()),
            (None, Some(claim)) => Verdict::Refused(format!(
                "{} needs the app to itself, but its group has {others} more {}; stop every \
                 other instance first",
                claim.purpose,
                if others == 1 { "member" } else { "members" },
            )),
            (None, None) => Verdict::Admitted,
        };
    }
}

/// Two topologies could read one topic or write one changelog from different tasks, so only one
/// runs: that of the most instances, which keeps half the capacity through a rolling upgrade.
fn choose_topology(members: &mut [Member<'_>]) {
    let mut support = BTreeMap::<&[SectionShape], (usize, bool)>::new();
    for member in members.iter().filter(|member| member.is_admitted()) {
        let (count, is_running) = support.entry(member.shape()).or_default();
        (*count, *is_running) = (*count + 1, *is_running || member.has_tasks());
    }
    let Some((chosen, _)) = support.into_iter().max_by_key(|&(_, support)| support) else { return };
    let chosen = chosen.to_vec();
    let is_other_running = members.iter().any(|it| it.shape() != chosen && it.has_tasks());
    for member in members.iter_mut().filter(|member| member.is_admitted()) {
        if member.shape() != chosen {
            let reason = "as many instances or more run another topology";
            member.decision.verdict = Verdict::Waits(reason.into());
        } else if is_other_running {
            member.decision.verdict = Verdict::Succeeds;
        }
    }
}

fn share_out(members: &mut [Member<'_>], handovers: &Handovers) {
    let (mut instances, mut admitted) = (Vec::new(), Vec::new());
    for (index, member) in members.iter().enumerate() {
        if let Some(instance) = &member.application.profile.instance {
            admitted.extend(member.is_admitted().then_some((index, instances.len())));
            instances.push(instance.clone());
        }
    }
    members.iter_mut().for_each(|member| member.decision.instances.clone_from(&instances));
    let Some(&(first, _)) = admitted.first() else { return };

    let shape = members[first].shape().to_vec();
    let candidates: Vec<_> =
        admitted.iter().map(|&(at, _)| members[at].candidate(handovers)).collect();
    let placement = place(&shape, &candidates, handovers.is_empty());
    let listed = |owners: &Vec<usize>| owners.iter().map(|&owner| admitted[owner].1).collect();
    let owners: Vec<Vec<usize>> = placement.owners.iter().map(listed).collect();
    for (section, owners) in shape.iter().zip(&placement.owners) {
        let Some(topic) = section.inputs.first().map(|it| Arc::<str>::from(&**it)) else {
            continue;
        };
        for (partition, &owner) in (0..).zip(owners) {
            let partition =
                TopicPartition { topic: topic.clone(), partition: PartitionId(partition) };
            members[admitted[owner].0].partitions.push(partition);
        }
    }
    for (candidate, &(index, _)) in admitted.iter().enumerate() {
        let decision = &mut members[index].decision;
        decision.standbys = placement.standbys[candidate].iter().copied().collect();
        decision.warm_ups = placement.warm_ups[candidate].iter().copied().collect();
        decision.owners.clone_from(&owners);
    }
}
