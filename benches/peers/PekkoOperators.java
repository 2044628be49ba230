// The operator benchmark on Pekko Streams: the same work as benches/src/rows/operators/work.rs.
// Arguments: the work, the element size in bytes, the number of elements, the expected checksum.

import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import org.apache.pekko.NotUsed;
import org.apache.pekko.actor.ActorSystem;
import org.apache.pekko.stream.Attributes;
import org.apache.pekko.stream.FlowShape;
import org.apache.pekko.stream.UniformFanInShape;
import org.apache.pekko.stream.UniformFanOutShape;
import org.apache.pekko.stream.javadsl.Broadcast;
import org.apache.pekko.stream.javadsl.Flow;
import org.apache.pekko.stream.javadsl.GraphDSL;
import org.apache.pekko.stream.javadsl.Merge;
import org.apache.pekko.stream.javadsl.Source;

public class PekkoOperators {
  static final int MAP_FILTER_PAIRS = 5;
  static final int PARALLELISM = 8;
  static final int GROUP_ELEMENTS = 100;
  static final int BOUNDARY_ELEMENTS = 1024;
  static final int WARM_UP_RUNS = 3;

  public static void main(String[] arguments) {
    String work = arguments[0];
    int words = Integer.parseInt(arguments[1]) / Long.BYTES;
    long count = Long.parseLong(arguments[2]);
    long expected = Long.parseLong(arguments[3]);
    OperatingSystemMXBean os = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
    // Standard output is for the result alone.
    System.setProperty("pekko.loglevel", "OFF");
    System.setProperty("pekko.stdout-loglevel", "OFF");
    ActorSystem system = ActorSystem.create();
    try {
      long wall = 0;
      long cpu = 0;
      for (int run = 0; run <= WARM_UP_RUNS; run++) {
        cpu = -os.getProcessCpuTime();
        wall = -System.nanoTime();
        long checksum = run(work, source(words, count), system).toCompletableFuture().join()[0];
        wall += System.nanoTime();
        cpu += os.getProcessCpuTime();
        if (checksum != expected) {
          throw new IllegalStateException(work + " gave the wrong checksum");
        }
      }
      String sample = "{\"units\": %d, \"wall_seconds\": %f, \"cpu_seconds\": %f}%n";
      System.out.printf(Locale.ROOT, sample, count, wall / 1e9, cpu / 1e9);
    } finally {
      system.terminate();
    }
  }

  // An element is an array that stages change in place, so that only the source allocates.
  static Source<long[], NotUsed> source(int words, long count) {
    return Source.fromIterator(() -> new Iterator<long[]>() {
      long next = 0;

      public boolean hasNext() {
        return next < count;
      }

      public long[] next() {
        long[] element = new long[words];
        Arrays.fill(element, next++);
        return element;
      }
    });
  }

  static long[] mix(long[] element, long salt) {
    element[0] = element[0] * 31 + salt;
    return element;
  }

  static long[] add(long[] sum, long value) {
    sum[0] += value;
    return sum;
  }

  static CompletionStage<long[]> run(String work, Source<long[], NotUsed> source, ActorSystem system) {
    switch (work) {
      case "chain" -> {
        for (long pair = 1; pair <= MAP_FILTER_PAIRS; pair++) {
          long salt = pair;
          source = source.map(e -> mix(e, salt)).filter(e -> (e[0] & 1023) != 0);
        }
      }
      case "map_async" ->
          source = source.mapAsync(PARALLELISM, e -> CompletableFuture.completedFuture(mix(e, 1)));
      case "grouped" -> {
        Source<List<long[]>, NotUsed> groups = source.grouped(GROUP_ELEMENTS);
        return groups.runFold(new long[1], (sum, g) -> add(sum, g.get(0)[0] + g.size()), system);
      }
      case "boundary" -> {
        Attributes buffer = Attributes.inputBuffer(BOUNDARY_ELEMENTS, BOUNDARY_ELEMENTS);
        source = source.async().via(mixing(1).addAttributes(buffer));
      }
      default -> source = source.via(diamond());
    }
    return source.runFold(new long[1], (sum, e) -> add(sum, e[0]), system);
  }

  static Flow<long[], long[], NotUsed> mixing(long salt) {
    return Flow.<long[]>create().map(e -> mix(e, salt));
  }

  static Flow<long[], long[], NotUsed> diamond() {
    return Flow.fromGraph(GraphDSL.create(graph -> {
      UniformFanOutShape<long[], long[]> broadcast = graph.add(Broadcast.create(2));
      UniformFanInShape<long[], long[]> merge = graph.add(Merge.create(2));
      for (long branch = 1; branch <= 2; branch++) {
        long salt = branch;
        // The branches share the element, so each changes a copy.
        graph.from(broadcast).via(graph.add(Flow.<long[]>create().map(e -> mix(e.clone(), salt)))).toFanIn(merge);
      }
      return FlowShape.of(broadcast.in(), merge.out());
    }));
  }
}
