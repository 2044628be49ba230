// The cases of cases.rs on Kafka Streams' own operators, under its test driver.
// Arguments: the cases' names, joined by commas, then files of records in the order of their times.
// A record is a line of its topic, key, value and time, with "-" for no value. For each file it
// writes FILE.out, in the same form, with the case as the topic.

import java.io.IOException;
import java.io.PrintWriter;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Properties;
import java.util.Set;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig.InternalConfig;
import org.apache.kafka.streams.TopologyTestDriver;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.GlobalKTable;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KGroupedStream;
import org.apache.kafka.streams.kstream.KGroupedTable;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.SlidingWindows;
import org.apache.kafka.streams.kstream.TimeWindowedKStream;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.processor.StateStore;
import org.apache.kafka.streams.state.BuiltInDslStoreSuppliers.InMemoryDslStoreSuppliers;
import org.apache.kafka.streams.state.SessionStore;
import org.apache.kafka.streams.state.Stores;
import org.apache.kafka.streams.state.WindowStore;

public class Reference {
  static final Duration SIZE = Duration.ofMillis(60);
  static final Duration HOP = Duration.ofMillis(25);
  static final Duration GAP = Duration.ofMillis(30);
  static final JoinWindows REACH =
      JoinWindows.ofTimeDifferenceWithNoGrace(Duration.ofMillis(40)).before(Duration.ofMillis(15));
  /** The key of the far later records that close every window. Their results are left out. */
  static final String CLOSER = "closer";
  static final Duration FAR = Duration.ofMinutes(1);
  /** A store that had dropped its windows by the time they close would never emit them. */
  static final Duration RETENTION = Duration.ofHours(1);
  static final Serde<String> TEXT = Serdes.String();

  record Input(String topic, String key, String value, long time) {
    static Input parse(String line) {
      String[] words = line.split(" ");
      String value = words[2].equals("-") ? null : words[2];
      return new Input(words[0], words[1], value, Long.parseLong(words[3]));
    }
  }

  final StreamsBuilder builder = new StreamsBuilder();
  final Set<String> topics = new HashSet<>();

  public static void main(String[] arguments) throws IOException {
    for (String file : List.of(arguments).subList(1, arguments.length)) {
      List<Input> inputs = new ArrayList<>();
      Files.readAllLines(Path.of(file)).forEach(line -> inputs.add(Input.parse(line)));
      long end = inputs.get(inputs.size() - 1).time() + FAR.toMillis();
      inputs.add(new Input("left", CLOSER, "0", end));
      try (PrintWriter output = new PrintWriter(file + ".out")) {
        for (String name : arguments[0].split(",")) {
          new Reference().run(name, inputs, file + ".state", output);
        }
      }
    }
  }

  void run(String name, List<Input> inputs, String stateDirectory, PrintWriter output) {
    Properties settings = new Properties();
    settings.put("application.id", name);
    settings.put("state.dir", stateDirectory);
    // Otherwise the driver syncs a checkpoint file after every record.
    settings.put("processing.guarantee", "exactly_once_v2");
    settings.put("default.key.serde", Serdes.StringSerde.class);
    settings.put("default.value.serde", Serdes.StringSerde.class);
    settings.put("dsl.store.suppliers.class", InMemoryDslStoreSuppliers.class);
    // By default these results also wait for the wall clock, which stands still here.
    settings.put(InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_OUTER_JOIN_SPURIOUS_RESULTS_FIX, 0L);
    settings.put(InternalConfig.EMIT_INTERVAL_MS_KSTREAMS_WINDOWED_AGGREGATION, 0L);
    results(name).mapValues(value -> value == null ? "-" : value.toString()).to("out");
    try (TopologyTestDriver driver = new TopologyTestDriver(builder.build(settings), settings)) {
      for (Input input : inputs) {
        if (topics.contains(input.topic())) {
          driver.createInputTopic(input.topic(), TEXT.serializer(), TEXT.serializer())
              .pipeInput(input.key(), input.value(), input.time());
        }
      }
      var results = driver.createOutputTopic("out", TEXT.deserializer(), TEXT.deserializer());
      for (var it : results.readRecordsToList()) {
        if (!it.key().startsWith(CLOSER)) {
          output.println(name + " " + it.key() + " " + it.value() + " " + it.timestamp());
        }
      }
    }
  }

  KStream<String, ?> results(String name) {
    boolean onClose = name.endsWith("-closed");
    EmitStrategy emit = onClose ? EmitStrategy.onWindowClose() : EmitStrategy.onWindowUpdate();
    TimeWindows tumbling = TimeWindows.ofSizeWithNoGrace(SIZE);
    SlidingWindows sliding = SlidingWindows.ofTimeDifferenceWithNoGrace(SIZE);
    SessionWindows sessions = SessionWindows.ofInactivityGapWithNoGrace(GAP);
    return switch (name.replace("-closed", "")) {
      case "count" -> rekeyed().count().toStream();
      case "reduce" -> grouped().reduce(Reference::pair).toStream();
      case "regrouped-count" -> regrouped().count().toStream();
      case "regrouped-sum" -> regrouped()
          .aggregate(() -> "0", (at, it, sum) -> add(sum, it), (at, it, sum) -> add(sum, "-" + it))
          .toStream();

      case "tumbling" -> listed(grouped().windowedBy(tumbling).emitStrategy(emit));
      case "hopping" -> listed(grouped().windowedBy(tumbling.advanceBy(HOP)).emitStrategy(emit));
      case "sliding" -> listed(grouped().windowedBy(sliding).emitStrategy(emit));
      case "session" -> byWindow(grouped().windowedBy(sessions).emitStrategy(emit)
          .reduce(Reference::pair, Reference.<SessionStore<Bytes, byte[]>>retained()));
      case "rekeyed-session" -> byWindow(rekeyed().windowedBy(sessions).count());

      case "table-inner" -> stream("left").join(table("rows"), Reference::pair);
      case "table-left" -> stream("left").leftJoin(table("rows"), Reference::pair);
      case "versioned-inner" -> stream("left").join(versioned("rows"), Reference::pair);
      case "versioned-left" -> stream("left").leftJoin(versioned("rows"), Reference::pair);
      case "streams-inner" -> stream("left").join(stream("right"), Reference::pair, REACH);
      case "streams-left" -> stream("left").leftJoin(stream("right"), Reference::pair, REACH);
      case "streams-outer" -> stream("left").outerJoin(stream("right"), Reference::pair, REACH);
      case "tables-inner" -> table("rows").join(table("others"), Reference::pair).toStream();
      case "tables-left" -> table("rows").leftJoin(table("others"), Reference::pair).toStream();
      case "tables-outer" -> table("rows").outerJoin(table("others"), Reference::pair).toStream();
      case "foreign-inner" ->
          table("rows").join(table("others"), Reference::foreignKey, Reference::pair).toStream();
      case "foreign-left" -> table("rows")
          .leftJoin(table("others"), Reference::foreignKey, Reference::pair).toStream();
      case "global-inner" ->
          stream("left").join(global(), (key, value) -> foreignKey(value), Reference::pair);
      case "global-left" ->
          stream("left").leftJoin(global(), (key, value) -> foreignKey(value), Reference::pair);
      default -> throw new IllegalArgumentException("no case is called " + name);
    };
  }

  static String pair(String left, String right) {
    return (left == null ? "none" : left) + "+" + (right == null ? "none" : right);
  }

  static String add(String left, String right) {
    return Long.toString(Long.parseLong(left) + Long.parseLong(right));
  }

  static String foreignKey(String value) {
    long number = Long.parseLong(value) % 120;
    return number < 110 ? "k" + number : null;
  }

  static String group(String value) {
    return "g" + Long.parseLong(value) % 40;
  }

  static KStream<String, String> listed(TimeWindowedKStream<String, String> windows) {
    return byWindow(
        windows.reduce(Reference::pair, Reference.<WindowStore<Bytes, byte[]>>retained()));
  }

  static <S extends StateStore> Materialized<String, String, S> retained() {
    return Materialized.<String, String, S>with(TEXT, TEXT).withRetention(RETENTION);
  }

  static <V> KStream<String, V> byWindow(KTable<Windowed<String>, V> table) {
    return table.toStream(
        (at, it) -> at.key() + "@" + at.window().start() + ".." + at.window().end());
  }

  KGroupedStream<String, String> grouped() {
    return stream("left").groupByKey();
  }

  KGroupedStream<String, String> rekeyed() {
    return stream("left").groupBy((key, value) -> key.equals(CLOSER) ? key : group(value));
  }

  KGroupedTable<String, String> regrouped() {
    return table("rows").groupBy((key, value) -> KeyValue.pair(group(value), value));
  }

  KStream<String, String> stream(String topic) {
    topics.add(topic);
    return builder.stream(topic);
  }

  KTable<String, String> table(String topic) {
    topics.add(topic);
    return builder.table(topic);
  }

  KTable<String, String> versioned(String topic) {
    topics.add(topic);
    return builder.table(
        topic, Materialized.as(Stores.persistentVersionedKeyValueStore("versions", RETENTION)));
  }

  GlobalKTable<String, String> global() {
    topics.add("catalog");
    return builder.globalTable("catalog");
  }
}
