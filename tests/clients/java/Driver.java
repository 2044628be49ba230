import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;

/** Drives Kafka's Java client for harness/remote.py: a JSON command a line in, a reply a line out. */
public final class Driver {
    private final String bootstrap;
    private final AdminCalls admin;
    private final Map<Integer, Writer> writers = new HashMap<>();
    private final Map<Integer, Reader> readers = new HashMap<>();

    private Driver(String bootstrap) {
        this.bootstrap = bootstrap;
        admin = new AdminCalls(Admin.create(Map.of("bootstrap.servers", bootstrap)));
    }

    public static void main(String[] arguments) throws IOException {
        var driver = new Driver(arguments[0]);
        var json = new ObjectMapper();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            var reply = new HashMap<String, Object>();
            try {
                reply.put("result", driver.perform(json.readValue(line, Command.class)));
            } catch (Exception error) {
                reply.put("error", error + " " + error.getCause());
            }
            System.out.write(json.writeValueAsBytes(reply));
            System.out.println();
        }
        System.exit(0);
    }

    private Object perform(Command command) throws Exception {
        var writer = writers.get(command.handle());
        var reader = readers.get(command.handle());
        switch (command.op()) {
            case "producer" -> writers.put(command.handle(), new Writer(bootstrap, command));
            case "send" -> {
                return writer.send(command.topic(), command.records());
            }
            case "begin" -> writer.producer.beginTransaction();
            case "commit" -> writer.producer.commitTransaction();
            case "abort" -> writer.producer.abortTransaction();
            case "close_producer" -> writers.remove(command.handle()).close();
            case "consumer" -> readers.put(command.handle(), new Reader(bootstrap, command));
            case "poll" -> {
                return reader.poll();
            }
            case "commit_offsets" -> reader.consumer.commitSync();
            case "close_consumer" -> readers.remove(command.handle()).consumer.close();
            case "copy" -> copy(command);
            default -> {
                return admin.perform(command);
            }
        }
        return null;
    }

    private void copy(Command command) throws Exception {
        var reader = new Reader(bootstrap, command);
        var writer = new Writer(bootstrap, command);
        writer.producer.beginTransaction();
        for (int copied = 0; copied < command.count(); ) {
            copied += writer.send(command.target(), reader.poll().records()).size();
        }
        writer.producer.sendOffsetsToTransaction(reader.positions, reader.consumer.groupMetadata());
        if (command.commit()) {
            writer.producer.commitTransaction();
        } else {
            writer.producer.abortTransaction();
        }
        writer.close();
        reader.consumer.close();
    }
}
