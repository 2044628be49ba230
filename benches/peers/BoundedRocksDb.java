// Holds all of Kafka Streams' RocksDB stores to one budget, as its memory management guide advises.

import java.util.Map;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.Cache;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;
import org.rocksdb.WriteBufferManager;

public class BoundedRocksDb implements RocksDBConfigSetter {
  static final String BYTES_CONFIG = "bounded.rocksdb.bytes";
  static final double INDEX_AND_FILTER_SHARE = 0.1;

  static Cache cache;
  static WriteBufferManager memtables;

  @Override
  public void setConfig(String store, Options options, Map<String, Object> settings) {
    share((Long) settings.get(BYTES_CONFIG));
    BlockBasedTableConfig table = (BlockBasedTableConfig) options.tableFormatConfig();
    table.setBlockCache(cache);
    table.setCacheIndexAndFilterBlocks(true);
    table.setCacheIndexAndFilterBlocksWithHighPriority(true);
    table.setPinTopLevelIndexAndFilter(true);
    options.setTableFormatConfig(table);
    options.setWriteBufferManager(memtables);
  }

  static synchronized void share(long bytes) {
    if (cache == null) {
      cache = new LRUCache(bytes, -1, false, INDEX_AND_FILTER_SHARE);
      memtables = new WriteBufferManager(bytes / 2, cache);
    }
  }

  /** The cache outlives each store. */
  @Override
  public void close(String store, Options options) {}
}
