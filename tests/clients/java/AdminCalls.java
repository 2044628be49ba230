import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.GroupListing;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** The commands that are admin calls. */
record AdminCalls(Admin admin) {
    Object perform(Command command) throws ExecutionException, InterruptedException {
        String topic = command.topic();
        String group = command.group();
        return switch (command.op()) {
            case "create_topic" -> {
                var wanted = new NewTopic(topic, Optional.of(command.count()), Optional.empty());
                yield admin.createTopics(List.of(wanted.configs(command.configs()))).all().get();
            }
            case "topics" -> {
                var counts = new HashMap<String, Integer>();
                admin.describeTopics(admin.listTopics().names().get()).allTopicNames().get()
                        .forEach((name, described) -> counts.put(name, described.partitions().size()));
                yield counts;
            }
            case "grow_topic" ->
                    admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(command.count()))).all().get();
            case "set_configs" -> {
                var changes = command.configs().entrySet().stream()
                        .map(entry -> new ConfigEntry(entry.getKey(), entry.getValue()))
                        .map(entry -> new AlterConfigOp(entry, AlterConfigOp.OpType.SET));
                yield admin.incrementalAlterConfigs(Map.of(resource(topic), changes.toList())).all().get();
            }
            case "overrides" -> {
                var overrides = new HashMap<String, String>();
                var configs = admin.describeConfigs(List.of(resource(topic))).all().get();
                configs.get(resource(topic)).entries().stream()
                        .filter(entry -> entry.source() == ConfigEntry.ConfigSource.DYNAMIC_TOPIC_CONFIG)
                        .forEach(entry -> overrides.put(entry.name(), entry.value()));
                yield overrides;
            }
            case "trim" -> {
                var before = RecordsToDelete.beforeOffset(command.count());
                yield admin.deleteRecords(Map.of(new TopicPartition(topic, 0), before)).all().get();
            }
            case "delete_topic" -> admin.deleteTopics(List.of(topic)).all().get();
            case "groups" -> admin.listGroups().all().get().stream().map(GroupListing::groupId).toList();
            case "member_count" ->
                    admin.describeConsumerGroups(List.of(group)).all().get().get(group).members().size();
            case "group_offsets" -> {
                var offsets = new HashMap<Integer, Long>();
                admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get()
                        .forEach((partition, committed) -> offsets.put(partition.partition(), committed.offset()));
                yield offsets;
            }
            case "delete_group" -> admin.deleteConsumerGroups(List.of(group)).all().get();
            default -> throw new IllegalArgumentException("unknown operation " + command.op());
        };
    }

    private static ConfigResource resource(String topic) {
        return new ConfigResource(ConfigResource.Type.TOPIC, topic);
    }
}
