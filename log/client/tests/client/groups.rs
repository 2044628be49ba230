use millstream_client::*;
use millstream_protocol::Offset;

use crate::cluster::{Cluster, kind};

on_both_brokers!(partitions_move_only_after_their_handover, a_static_member_is_replaced_and_leaves);

async fn until_owning(member: &mut GroupMember, count: usize) -> Result<Assignment> {
    loop {
        if let GroupEvent::Assigned(assignment) = member.next_event().await?
            && assignment.partitions.len() == count
        {
            return Ok(assignment);
        }
    }
}

async fn partitions_move_only_after_their_handover(cluster: Cluster) -> Result<()> {
    let (name, partitions) = (&*cluster.name, cluster.topic(4).await?);
    let mut first = cluster.client.join_group(GroupOptions::new(name, [name]));
    until_owning(&mut first, 4).await?;
    let mut second = cluster.client.join_group(GroupOptions::new(name, [name]));
    let GroupEvent::Revoked(handover) = first.next_event().await? else { panic!("not revoked") };
    until_owning(&mut second, 0).await?;

    let moving = handover.partitions().clone();
    let offsets = moving.iter().map(|partition| (partition.clone(), Offset(5).into())).collect();
    first.handle().commit(&offsets).await?;
    assert_eq!(kind(second.handle().commit(&offsets).await), ErrorKind::NotMember);
    handover.acknowledge();
    assert_eq!(until_owning(&mut second, 2).await?.added, moving);
    assert_eq!(kind(first.handle().commit(&offsets).await), ErrorKind::NotMember);
    assert_eq!(cluster.client.stable_committed_offsets(name, &partitions).await?, offsets);

    first.leave().await?;
    assert_eq!(until_owning(&mut second, 4).await?.added.len(), 2);
    Ok(())
}

async fn a_static_member_is_replaced_and_leaves(cluster: Cluster) -> Result<()> {
    let (client, name, partitions) = (&cluster.client, &*cluster.name, cluster.topic(2).await?);
    let join = || client.join_group(GroupOptions::new(name, [name]).instance_id("only"));
    let mut old = join();
    until_owning(&mut old, 2).await?;
    let mut new = join();
    until_owning(&mut new, 2).await?;
    assert_eq!(kind(old.next_event().await), ErrorKind::Fenced);
    old.leave().await?;
    assert_eq!(client.describe_group(name).await?.members[0].partitions, partitions);
    new.leave().await?;
    assert_eq!(client.describe_group(name).await?.members, []);
    Ok(())
}
