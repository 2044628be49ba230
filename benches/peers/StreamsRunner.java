// Runs a job of StreamsJobs on Kafka Streams again and again, so that the JVM is warm.
// Arguments: the job, the broker's address, and RocksDB's memory in bytes, or 0 for its defaults.
// A line of input starts a run: the app's name, its input's length, a limit in seconds, and its
// state directory. The run prints "started" at its first record, "finished" once it has committed
// its last or reached the limit, and then "closed". The end of input ends the process.

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;

public class StreamsRunner {
  static final int COMMIT_INTERVAL_MS = 100;
  static final int LOOK_INTERVAL_MS = 20;
  static final int RECORD_CACHE_BYTES = 64 << 20;
  static final int BATCH_BYTES = 256 << 10;
  static final int POLL_RECORDS = 5000;

  public static void main(String[] arguments) throws Exception {
    String job = arguments[0];
    String broker = arguments[1];
    long rocksDbBytes = Long.parseLong(arguments[2]);
    Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", broker));
    ExecutorService runs = Executors.newSingleThreadExecutor();
    BufferedReader input =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split(" ", 4);
      Properties settings = settings(broker, words[0], words[3], rocksDbBytes);
      runs.execute(() -> {
        try {
          run(job, settings, admin, Long.parseLong(words[1]), Long.parseLong(words[2]));
        } catch (Exception | LinkageError cause) {
          fail(cause);
        }
      });
    }
    Runtime.getRuntime().halt(0);
  }

  static Properties settings(String broker, String app, String directory, long rocksDbBytes) {
    Properties settings = new Properties();
    settings.put("bootstrap.servers", broker);
    settings.put("application.id", app);
    settings.put("state.dir", directory);
    settings.put("processing.guarantee", StreamsConfig.EXACTLY_ONCE_V2);
    settings.put("commit.interval.ms", COMMIT_INTERVAL_MS);
    settings.put("group.instance.id", "only");
    settings.put("num.stream.threads", Runtime.getRuntime().availableProcessors());
    settings.put("topology.optimization", StreamsConfig.OPTIMIZE);
    settings.put("statestore.cache.max.bytes", RECORD_CACHE_BYTES);
    settings.put("producer.batch.size", BATCH_BYTES);
    settings.put("consumer.max.poll.records", POLL_RECORDS);
    settings.put("buffered.records.per.partition", POLL_RECORDS);
    // Each transaction can have to wait for the last one's markers, by default for 100 ms.
    settings.put("producer.retry.backoff.ms", 5);
    // The kernel sizes the buffers, as it does ours.
    settings.put("send.buffer.bytes", -1);
    settings.put("receive.buffer.bytes", -1);
    if (rocksDbBytes > 0) {
      settings.put("rocksdb.config.setter", BoundedRocksDb.class);
      settings.put(BoundedRocksDb.BYTES_CONFIG, rocksDbBytes);
    }
    return settings;
  }

  static void run(String job, Properties settings, Admin admin, long records, long limitSeconds)
      throws InterruptedException, ExecutionException {
    String app = settings.getProperty("application.id");
    StreamsBuilder builder = new StreamsBuilder();
    StreamsJobs jobs = new StreamsJobs(builder, app + "-out");
    jobs.add(job);
    try (KafkaStreams streams = new KafkaStreams(builder.build(settings), settings)) {
      streams.setUncaughtExceptionHandler(cause -> {
        fail(cause);
        return null;
      });
      streams.start();
      while (jobs.recordsRead.sum() == 0) {
        Thread.sleep(1);
      }
      System.out.println("started");
      long started = System.nanoTime();
      // The broker is asked only near the end, so that asking costs next to nothing.
      while (TimeUnit.NANOSECONDS.toSeconds(System.nanoTime() - started) < limitSeconds
          && (jobs.recordsRead.sum() < records || !hasCommittedAll(streams, admin, app))) {
        Thread.sleep(LOOK_INTERVAL_MS);
      }
      System.out.println("finished");
    }
    System.out.println("closed");
  }

  /** Reads the ends last, so that they include whatever the commits wrote to repartition topics. */
  static boolean hasCommittedAll(KafkaStreams streams, Admin admin, String app)
      throws InterruptedException, ExecutionException {
    if (streams.state() != KafkaStreams.State.RUNNING) {
      return false;
    }
    Map<TopicPartition, OffsetSpec> inputs = new HashMap<>();
    for (var thread : streams.metadataForLocalThreads()) {
      for (var task : thread.activeTasks()) {
        task.topicPartitions().forEach(partition -> inputs.put(partition, OffsetSpec.latest()));
      }
    }
    var commits = admin.listConsumerGroupOffsets(app).partitionsToOffsetAndMetadata().get();
    for (var end : admin.listOffsets(inputs).all().get().entrySet()) {
      var commit = commits.get(end.getKey());
      if ((commit == null ? 0 : commit.offset()) < end.getValue().offset()) {
        return false;
      }
    }
    return true;
  }

  static void fail(Throwable cause) {
    cause.printStackTrace();
    Runtime.getRuntime().halt(1);
  }
}
