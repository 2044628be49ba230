import com.fasterxml.jackson.annotation.JsonProperty;
import java.util.List;
import java.util.Map;

/** One call from the tests. Each operation uses a few of the fields; harness/client.py explains them. */
record Command(
        String op,
        int handle,
        String topic,
        String target,
        String group,
        String protocol,
        String compression,
        @JsonProperty("transactional_id") String transactionalId,
        @JsonProperty("instance_id") String instanceId,
        boolean uncommitted,
        boolean commit,
        int count,
        Map<String, String> configs,
        List<Message> records) {

    /** A record. A partition of -1 leaves the choice to the client. */
    record Message(
            int partition,
            String key,
            String value,
            List<List<String>> headers,
            long timestamp,
            long offset) {}
}
