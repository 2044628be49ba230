import java.io.IOException;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/** An exactly-once Kafka Streams application that emits every step of each word's count. */
public final class WordCount {
    private WordCount() {}

    /** Takes the bootstrap address, application id, input, output and state directory. */
    public static void main(String[] arguments) throws IOException {
        var config = new Properties();
        config.put("bootstrap.servers", arguments[0]);
        config.put("application.id", arguments[1]);
        config.put("state.dir", arguments[4]);
        config.put("processing.guarantee", "exactly_once_v2");
        config.put("statestore.cache.max.bytes", 0);
        config.put("default.key.serde", Serdes.StringSerde.class);
        config.put("default.value.serde", Serdes.StringSerde.class);
        // Lets a restarted instance take over without waiting for the killed one's session to end.
        config.put("group.instance.id", "only");

        var builder = new StreamsBuilder();
        builder.<String, String>stream(arguments[2])
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word)
                .count()
                .toStream()
                .mapValues(count -> Long.toString(count))
                .to(arguments[3]);
        try (var streams = new KafkaStreams(builder.build(), config)) {
            streams.start();
            System.in.readAllBytes();
        }
    }
}
