package main

import (
	"fmt"
	"maps"
	"slices"

	"github.com/IBM/sarama"
)

func (s saramaLibrary) admin(c command) (any, error) {
	admin, err := sarama.NewClusterAdmin(s, saramaConfig(c))
	if err != nil {
		return nil, err
	}
	defer admin.Close()
	switch c.Op {
	case "create_topic":
		detail := sarama.TopicDetail{NumPartitions: c.Count, ReplicationFactor: -1, ConfigEntries: c.Configs}
		err = admin.CreateTopic(c.Topic, &detail, false)
	case "topics":
		topics, err := admin.ListTopics()
		counts := map[string]int32{}
		for name, topic := range topics {
			counts[name] = topic.NumPartitions
		}
		return counts, err
	case "grow_topic":
		err = admin.CreatePartitions(c.Topic, c.Count, nil, false)
	case "set_configs":
		changes := map[string]sarama.IncrementalAlterConfigsEntry{}
		for name, value := range c.Configs {
			changes[name] = sarama.IncrementalAlterConfigsEntry{Operation: sarama.IncrementalAlterConfigsOperationSet, Value: value}
		}
		err = admin.IncrementalAlterConfig(sarama.TopicResource, c.Topic, changes, false)
	case "overrides":
		entries, err := admin.DescribeConfig(sarama.ConfigResource{Type: sarama.TopicResource, Name: c.Topic})
		overrides := map[string]string{}
		for _, entry := range entries {
			if entry.Source == sarama.SourceTopic {
				overrides[entry.Name] = entry.Value
			}
		}
		return overrides, err
	case "trim":
		err = admin.DeleteRecords(c.Topic, map[int32]int64{0: int64(c.Count)})
	case "delete_topic":
		err = admin.DeleteTopic(c.Topic)
	case "groups":
		groups, err := admin.ListConsumerGroups()
		return slices.AppendSeq([]string{}, maps.Keys(groups)), err
	case "member_count":
		groups, err := admin.DescribeConsumerGroups([]string{c.Group})
		if err != nil {
			return nil, err
		}
		return len(groups[0].Members), nil
	case "group_offsets":
		committed, err := admin.ListConsumerGroupOffsets(c.Group, nil)
		if err != nil {
			return nil, err
		}
		offsets := map[int32]int64{}
		for _, partitions := range committed.Blocks {
			for partition, block := range partitions {
				offsets[partition] = block.Offset
			}
		}
		return offsets, nil
	case "delete_group":
		err = admin.DeleteConsumerGroup(c.Group)
	default:
		err = fmt.Errorf("unknown operation %s", c.Op)
	}
	return nil, err
}
