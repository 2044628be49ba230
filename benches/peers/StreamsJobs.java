// The apps of benches/src/rows/apps on Kafka Streams, with the same inputs and outputs.

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.time.Instant;
import java.util.Comparator;
import java.util.Set;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.BinaryOperator;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.SessionWindows;
import org.apache.kafka.streams.kstream.StreamJoined;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.processor.TimestampExtractor;

public class StreamsJobs {
  /**
   * Covers the whole input. After a repartition, stream time follows the fastest sender, so with
   * less the other senders' records are dropped as late.
   */
  static final Duration GRACE = Duration.ofDays(365);

  static final Duration WINDOW = Duration.ofSeconds(10);
  static final Duration HOP = Duration.ofSeconds(2);
  static final Set<String> LOCAL_STATES = Set.of("OR", "ID", "CA");
  static final int ROW_BYTES = 1000;
  static final Serde<Long> LONG = Serdes.Long();
  static final ObjectMapper JSON =
      new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);

  record Edit(String time, String channel, long added) {}
  record Totals(long edits, long added) {}

  record Person(
      long id, String name, String email, String card, String city, String state, long time,
      String extra) {}
  record Auction(
      long id, String item, String description, long initial, long reserve, long time,
      long expires, long seller, long category, String extra) {}
  record Bid(long auction, long bidder, long price, long time, String extra) {}

  record Seller(String name, String city, String state) {}
  record Best(long score, long auction) {}
  record Newcomer(String name, long time) {}
  record Opening(long reserve, long time) {}
  record NewSeller(String name, long reserve) {}

  final LongAdder recordsRead = new LongAdder();
  final StreamsBuilder builder;
  final String output;

  StreamsJobs(StreamsBuilder builder, String output) {
    this.builder = builder;
    this.output = output;
  }

  void add(String job) {
    switch (job) {
      case "edits" -> edits();
      case "touches" -> touches();
      case "q1" -> write(bids().mapValues(StreamsJobs::inEuros), Bid.class);
      case "q2" ->
          write(bids().filter((id, bid) -> id % 123 == 0).mapValues(Bid::price), Long.class);
      case "q3" -> localItems();
      case "q5" -> hotItems();
      case "q7" -> highestBids();
      case "q8" -> newSellers();
      case "q11" -> sessions();
      default -> throw new IllegalArgumentException("no job is called " + job);
    }
  }

  void edits() {
    TimestampExtractor time =
        (record, latest) -> Instant.parse(((Edit) record.value()).time()).toEpochMilli();
    read("edits", Consumed.with(LONG, json(Edit.class)).withTimestampExtractor(time))
        .map((none, edit) -> KeyValue.pair(edit.channel(), edit.added()))
        .groupByKey(Grouped.with(Serdes.String(), LONG))
        .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofHours(1), GRACE))
        .aggregate(
            () -> new Totals(0, 0),
            (channel, added, sum) -> new Totals(sum.edits() + 1, sum.added() + added),
            Materialized.with(Serdes.String(), json(Totals.class)))
        .toStream((hour, totals) -> hour.key() + " " + hour.window().start())
        .to(output, Produced.with(Serdes.String(), json(Totals.class)));
  }

  /** A row is its count, and then filler. */
  void touches() {
    read("touches", Consumed.with(LONG, LONG))
        .groupByKey()
        .aggregate(() -> null, StreamsJobs::touch, Materialized.with(LONG, Serdes.ByteArray()))
        .toStream()
        .mapValues(row -> ByteBuffer.wrap(row).getLong())
        .to(output, Produced.with(LONG, LONG));
  }

  static byte[] touch(long key, long seed, byte[] old) {
    ByteBuffer row = ByteBuffer.allocate(Long.BYTES + ROW_BYTES);
    row.putLong(old == null ? 1 : ByteBuffer.wrap(old).getLong() + 1);
    for (long word = seed; row.hasRemaining(); ) {
      word = word * 0x9e3779b97f4a7c15L + 1;
      row.putLong((word ^ word >>> 32) & 0x7f7f7f7f7f7f7f7fL);
    }
    return row.array();
  }

  static Bid inEuros(Bid bid) {
    return new Bid(bid.auction(), bid.bidder(), bid.price() * 908 / 1000, bid.time(), bid.extra());
  }

  void localItems() {
    KTable<Long, Seller> sellers = persons()
        .filter((id, person) -> LOCAL_STATES.contains(person.state()))
        .mapValues(person -> new Seller(person.name(), person.city(), person.state()))
        .toTable(Materialized.with(LONG, json(Seller.class)));
    KTable<Long, Seller> items = auctions()
        .filter((id, auction) -> auction.category() == 10)
        .mapValues(Auction::seller)
        .toTable(Materialized.with(LONG, LONG))
        .join(sellers, (Long seller) -> seller, (id, seller) -> seller);
    write(items.toStream(), Seller.class);
  }

  void hotItems() {
    TimeWindows windows = TimeWindows.ofSizeWithNoGrace(WINDOW).advanceBy(HOP);
    writeBest(bids().groupByKey().windowedBy(windows).count());
  }

  void highestBids() {
    writeBest(bids()
        .mapValues(Bid::price)
        .groupByKey(Grouped.with(LONG, LONG))
        .windowedBy(TimeWindows.ofSizeWithNoGrace(WINDOW))
        .reduce(Math::max));
  }

  /** Scores only rise, so the best of all their updates is the best of their final values. */
  void writeBest(KTable<Windowed<Long>, Long> scores) {
    BinaryOperator<Best> better = BinaryOperator.maxBy(
        Comparator.comparingLong(Best::score).thenComparingLong(Best::auction));
    KTable<Long, Best> best = scores.toStream()
        .map((at, score) -> KeyValue.pair(at.window().start(), new Best(score, at.key())))
        .groupByKey(Grouped.with(LONG, json(Best.class)))
        .reduce(better::apply);
    write(best.toStream(), Best.class);
  }

  void newSellers() {
    long size = WINDOW.toMillis();
    KStream<Long, Opening> openings = auctions()
        .map((id, it) -> KeyValue.pair(it.seller(), new Opening(it.reserve(), it.time())));
    KStream<Long, NewSeller> sellers = persons()
        .mapValues(person -> new Newcomer(person.name(), person.time()))
        .join(
            openings,
            (person, opening) -> person.time() / size == opening.time() / size
                ? new NewSeller(person.name(), opening.reserve())
                : null,
            JoinWindows.ofTimeDifferenceAndGrace(WINDOW, GRACE),
            StreamJoined.with(LONG, json(Newcomer.class), json(Opening.class)));
    write(sellers.filter((id, seller) -> seller != null), NewSeller.class);
  }

  void sessions() {
    bids()
        .map((auction, bid) -> KeyValue.pair(bid.bidder(), auction))
        .groupByKey(Grouped.with(LONG, LONG))
        .windowedBy(SessionWindows.ofInactivityGapAndGrace(WINDOW, GRACE))
        .count()
        .toStream((at, count) -> at.key() + " " + at.window().start() + " " + at.window().end())
        .to(output, Produced.with(Serdes.String(), json(Long.class)));
  }

  KStream<Long, Person> persons() {
    return read("persons", Consumed.with(LONG, json(Person.class)));
  }

  KStream<Long, Auction> auctions() {
    return read("auctions", Consumed.with(LONG, json(Auction.class)));
  }

  KStream<Long, Bid> bids() {
    return read("bids", Consumed.with(LONG, json(Bid.class)));
  }

  <V> KStream<Long, V> read(String topic, Consumed<Long, V> format) {
    return builder.stream(topic, format).peek((key, value) -> recordsRead.increment());
  }

  <V> void write(KStream<Long, V> results, Class<V> type) {
    results.to(output, Produced.with(LONG, json(type)));
  }

  static <T> Serde<T> json(Class<T> type) {
    ObjectReader reader = JSON.readerFor(type);
    ObjectWriter writer = JSON.writerFor(type);
    return Serdes.serdeFrom(
        (topic, value) -> {
          try {
            return value == null ? null : writer.writeValueAsBytes(value);
          } catch (IOException cause) {
            throw new UncheckedIOException(cause);
          }
        },
        (topic, bytes) -> {
          try {
            return bytes == null ? null : reader.<T>readValue(bytes);
          } catch (IOException cause) {
            throw new UncheckedIOException(cause);
          }
        });
  }
}
