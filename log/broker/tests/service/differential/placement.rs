//! Elections, moves and changes of nodes, as far as one broker has them.

use millstream_protocol::messages::*;

use super::peer::Peer;

const NO_SUCH_NODE: i32 = 77;

pub(super) async fn elections(peer: &mut Peer) {
    let (known, unknown) = (peer.topic("t", 1, &[]).await.name, peer.name("unknown"));
    for (label, election_type) in [("preferred", 0), ("unclean", 1)] {
        let topics = [(&known, vec![0, 5]), (&unknown, vec![0])]
            .map(|(topic, partitions)| ElectLeadersTopic { topic: topic.clone(), partitions });
        let topic_partitions = Some(topics.into());
        peer.ask(label, with!(ElectLeadersRequest { election_type, topic_partitions })).await;
    }
}

pub(super) async fn moves(peer: &mut Peer) {
    let (known, unknown) = (peer.topic("t", 1, &[]).await.name, peer.name("unknown"));
    for (label, name, partition_index, replicas) in [
        ("to where it is", &known, 0, Some(vec![1])),
        ("to an unknown node", &known, 0, Some(vec![NO_SUCH_NODE])),
        ("to one node twice", &known, 0, Some(vec![1, 1])),
        ("to no node", &known, 0, Some(vec![])),
        ("cancelling none", &known, 0, None),
        ("unknown partition", &known, 5, Some(vec![1])),
        ("unknown topic", &unknown, 0, Some(vec![1])),
    ] {
        let partitions = vec![ReassignablePartition { partition_index, replicas }];
        let topics = vec![ReassignableTopic { name: name.clone(), partitions }];
        peer.ask(label, with!(AlterPartitionReassignmentsRequest { topics })).await;
    }
    let topics = [known, unknown]
        .map(|name| ListPartitionReassignmentsTopic { name, partition_indexes: vec![0] });
    let topics = Some(topics.into());
    peer.ask("none moving", with!(ListPartitionReassignmentsRequest { topics })).await;
}

pub(super) async fn nodes(peer: &mut Peer) {
    peer.ask("unknown", UnregisterBrokerRequest { broker_id: NO_SUCH_NODE }).await;
    let (cluster_id, voter_id) = (Some("another".to_owned()), NO_SUCH_NODE);
    let add = with!(AddRaftVoterRequest { cluster_id: cluster_id.clone(), voter_id });
    peer.ask("of another cluster", add).await;
    peer.ask("of another cluster", with!(RemoveRaftVoterRequest { cluster_id, voter_id })).await;
}
