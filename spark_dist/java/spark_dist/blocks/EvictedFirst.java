package spark_dist.blocks;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.Iterator;
import java.util.Map;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.storage.BlockManager;
import org.apache.spark.storage.RDDBlockId;
import spark_dist.executor.Local;

/**
 * Passes a partition on unchanged, and has Spark evict its cached block before any of the user's.
 *
 * Spark evicts what was least recently read. While an executor has such blocks, a thread keeps them
 * first in that order, by reading all the other entries in the order that they have.
 */
@SuppressWarnings({"rawtypes", "unchecked"}) // Janino infers no type arguments
public final class EvictedFirst implements FlatMapFunction<Object, Object> {
  private static final long TICK_MILLISECONDS = 50L;
  private static final int TICKS_BETWEEN_CENSUSES = 100;
  static final Object LOCK = new Object();
  static Watcher watcher;

  private int rddId;

  /** Fails on the driver if this Spark keeps its blocks in another way. */
  public EvictedFirst() throws IllegalAccessException {
    entriesOf(Local.blockManager());
  }

  /** Names the persisted RDD, which can only be made after this function. */
  public void setRdd(int rddId) {
    this.rddId = rddId;
  }

  public Iterator<Object> call(Object partition) throws IllegalAccessException {
    BlockManager manager = Local.blockManager();
    synchronized (LOCK) {
      if (watcher == null || watcher.manager != manager) { // a JVM may outlive a local context
        watcher = new Watcher(manager);
        watcher.start();
      }
      watcher.rdds.add(Integer.valueOf(rddId));
    }
    return (Iterator<Object>) partition;
  }

  static Map entriesOf(BlockManager manager) throws IllegalAccessException {
    return (Map) FieldUtils.readField(manager.memoryStore(), "entries", true); // forceAccess
  }

  static final class Watcher extends Thread {
    final BlockManager manager;
    final HashSet<Object> rdds = new HashSet<Object>();
    private final Map entries;

    Watcher(BlockManager manager) throws IllegalAccessException {
      super("spark-dist-evicted-first");
      this.manager = manager;
      entries = entriesOf(manager);
      setDaemon(true);
    }

    public void run() {
      for (long tick = 1; ; tick++) {
        try {
          Thread.sleep(TICK_MILLISECONDS);
        } catch (InterruptedException stopping) {
          return;
        }
        synchronized (LOCK) {
          if (tick % TICKS_BETWEEN_CENSUSES == 0) forgetRemoved();
          if (rdds.isEmpty()) {
            if (watcher == this) watcher = null;
            return;
          }
          reorder();
        }
      }
    }

    private void reorder() {
      synchronized (entries) { // as Spark does
        ArrayList<Object> others = new ArrayList<Object>();
        int ahead = 0;
        for (Iterator ids = entries.keySet().iterator(); ids.hasNext(); ) {
          Object id = ids.next();
          if (rdds.contains(rddOf(id))) ahead = others.size();
          else others.add(id);
        }
        for (int at = 0; ahead > 0 && at < others.size(); at++) entries.get(others.get(at));
      }
    }

    /** A block counts from before it is computed, and on disk too, from where it may return. */
    private void forgetRemoved() {
      HashSet<Object> present = new HashSet<Object>();
      scala.collection.Iterator blocks = manager.blockInfoManager().entries();
      while (blocks.hasNext()) present.add(rddOf(((scala.Tuple2) blocks.next())._1()));
      rdds.retainAll(present);
    }

    private static Object rddOf(Object id) {
      return id instanceof RDDBlockId ? Integer.valueOf(((RDDBlockId) id).rddId()) : null;
    }
  }
}
