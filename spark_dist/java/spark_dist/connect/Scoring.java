package spark_dist.connect;

import java.io.InputStream;
import java.lang.ref.WeakReference;
import java.util.HashMap;
import java.util.Iterator;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.sql.Column;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.functions;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.NullType;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.storage.BlockData;
import org.apache.spark.storage.BlockId;
import org.apache.spark.storage.BlockManager;
import org.apache.spark.storage.CacheId;
import scala.Option;
import spark_dist.executor.Local;
import spark_dist.scoring.Planner;
import spark_dist.scoring.Values;

/**
 * The server's half of bridge/connect/planner.py.
 *
 * <p>Its request is the hash of a cached artifact that describes a run, or else `PROBE`.
 */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
public final class Scoring extends Service {
  private static final String PROBE = "probe";
  // The server analyzes a frame anew for each action. Its plans are equal if they share a broadcast.
  private static final HashMap BROADCASTS = new HashMap();

  public Scoring(String request) {
    super(request);
  }

  public Scoring() {
    this(PROBE);
  }

  protected Dataset answer(Dataset frame) throws Exception {
    return request.equals(PROBE) ? marked(frame) : scored(frame);
  }

  /** Adds a column whose name says whether the frame is deterministic, which a client cannot see. */
  private static Dataset marked(Dataset frame) {
    String name = String.valueOf(frame.queryExecution().analyzed().deterministic());
    Column[] columns = {functions.col("*"), functions.spark_partition_id().as(name)};
    return frame.select(columns);
  }

  private Dataset scored(Dataset frame) throws Exception {
    Object[] run = Values.decode(artifact(frame.sparkSession()));
    check(fields(run[2]), frame.schema().fields());
    Planner planner = new Planner(frame);
    planner.assume(fields(run[3]), ((Boolean) run[4]).booleanValue());
    return planner.scoredBy(broadcast(frame, (byte[]) run[0]), (byte[]) run[1]);
  }

  /** The program reads columns by position, and a view or a table may have been replaced. */
  private static void check(StructField[] planned, StructField[] found) {
    for (int at = 0; at < Math.max(planned.length, found.length); at++) {
      if (at < planned.length && at < found.length && suits(planned[at], found[at])) continue;
      throw new IllegalArgumentException("column '" + (at < planned.length ? planned : found)[at].name()
          + "' has changed since transform was called. Call it again, on a new frame.");
    }
  }

  /** A column that no scorer reads is planned without a type. */
  private static boolean suits(StructField planned, StructField found) {
    DataType type = planned.dataType();
    return planned.name().equals(found.name())
        && (type instanceof NullType || type.catalogString().equals(found.dataType().catalogString()));
  }

  private static StructField[] fields(Object json) {
    return ((StructType) DataType.fromJson((String) json)).fields();
  }

  private Broadcast broadcast(Dataset frame, byte[] program) {
    synchronized (BROADCASTS) {
      WeakReference known = (WeakReference) BROADCASTS.get(request);
      Broadcast found = known == null ? null : (Broadcast) known.get();
      if (found != null) return found;
      for (Iterator each = BROADCASTS.values().iterator(); each.hasNext(); ) {
        if (((WeakReference) each.next()).get() == null) each.remove();
      }
      found = new JavaSparkContext(frame.sparkSession().sparkContext()).broadcast(program);
      BROADCASTS.put(request, new WeakReference(found));
      return found;
    }
  }

  private byte[] artifact(Object session) throws Exception {
    BlockId id;
    try { // from Spark 4.1, where a cloned session shares its parent's blocks
      Object artifacts = get(session, "artifactManager");
      Class[] signature = {String.class};
      Object[] hash = {request};
      Object found = artifacts.getClass().getMethod("getCachedBlockId", signature).invoke(artifacts, hash);
      id = (BlockId) ((Option) found).get();
    } catch (NoSuchMethodException older) {
      id = new CacheId((String) get(session, "sessionUUID"), request);
    }
    BlockManager blocks = Local.blockManager();
    BlockData data = (BlockData) blocks.getLocalBytes(id).get();
    InputStream stream = data.toInputStream();
    try {
      return stream.readAllBytes();
    } finally {
      stream.close();
      blocks.releaseLockAndDispose(id, data, Option.empty());
    }
  }

  private static Object get(Object owner, String name) throws ReflectiveOperationException {
    return owner.getClass().getMethod(name, new Class[0]).invoke(owner, new Object[0]);
  }
}
