package spark_dist.lineage;

import java.time.LocalDate;
import java.util.TreeMap;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.util.DateTimeUtils;
import org.apache.spark.sql.execution.QueryExecution;
import org.apache.spark.sql.internal.SQLConf;
import org.apache.spark.storage.BlockManager;
import org.apache.spark.storage.BlockStatus;
import org.apache.spark.storage.RDDBlockId;
import org.apache.spark.storage.StorageStatus;
import scala.Tuple2;
import scala.collection.Iterator;

/** The driver's half of cluster/reuse/: it tells whether rows are the same as before. */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
public final class Lineage {
  private final BlockManager manager;

  public Lineage(BlockManager manager) {
    this.manager = manager;
  }

  /**
   * A line with the digest of the frame's rows, and one with that of each of its columns.
   *
   * <p>The line of whatever may have changed is instead an exclamation mark and the reason, with
   * a tab before any id of it.
   */
  public String of(Dataset frame) {
    SparkSession session = frame.sparkSession();
    LogicalPlan plan = withCaches(frame);
    Rows rows;
    try {
      rows = new Plans(session).rowsOf(plan);
    } catch (Unrepeatable refusal) {
      return lineOf(refusal);
    }
    StringBuilder lines = new StringBuilder(withSettings(rows, session));
    Attribute[] output = Plans.outputOf(plan);
    for (int at = 0; at < output.length; at++) {
      try {
        lines.append("\n" + rows.column(output[at]));
      } catch (Unrepeatable refusal) {
        lines.append("\n" + lineOf(refusal));
      }
    }
    return lines.toString();
  }

  /** For a frame of which `of` has refused nothing. It may be null. */
  public ScoredInput scoredInput(Dataset frame) {
    try {
      return ScoredInput.of(frame);
    } catch (Unrepeatable fence) {
      return null;
    }
  }

  public boolean readsTables(Dataset frame) {
    return TableSnapshot.isAnyIn(frame.queryExecution().commandExecuted());
  }

  /** It changes with each commit to a table that the frame reads other than through a cache. */
  public String commits(Dataset frame) {
    return TableSnapshot.commitsOf(withCaches(frame), frame.sparkSession());
  }

  /** A line of "partition bytes executor" for each stored block of an RDD. */
  public String blocks(int rddId) {
    StringBuilder lines = new StringBuilder();
    StorageStatus[] executors = manager.master().getStorageStatus();
    for (int at = 0; at < executors.length; at++) {
      for (Iterator each = executors[at].rddBlocks().iterator(); each.hasNext(); ) {
        Tuple2 pair = (Tuple2) each.next();
        RDDBlockId id = (RDDBlockId) pair._1();
        if (id.rddId() != rddId) continue;
        BlockStatus status = (BlockStatus) pair._2();
        lines.append(id.splitIndex() + " " + Math.max(status.memSize(), status.diskSize()) + " ");
        lines.append(executors[at].blockManagerId().executorId() + "\n");
      }
    }
    return lines.toString();
  }

  /** By a new query, since asking the frame's own would fix which caches it uses. */
  static LogicalPlan withCaches(Dataset frame) {
    LogicalPlan analyzed = frame.queryExecution().commandExecuted(); // or a command would run again
    return query(analyzed, frame.sparkSession()).withCachedData();
  }

  static QueryExecution query(LogicalPlan plan, SparkSession session) {
    return session.sessionState().executePlan(plan, session.sessionState().executePlan$default$2());
  }

  /** Any of the session's settings but ours may change rows, and a cast of "12:00" has the date. */
  static String withSettings(Rows rows, SparkSession session) {
    SQLConf conf = session.sessionState().conf();
    TreeMap<Object, Object> settings = new TreeMap<Object, Object>();
    for (Iterator each = conf.getAllConfs().iterator(); each.hasNext(); ) {
      Tuple2 pair = (Tuple2) each.next();
      if (!((String) pair._1()).startsWith("spark.dist.")) settings.put(pair._1(), pair._2());
    }
    settings.remove("spark.databricks.delta.lastCommitVersionInSession"); // each write sets it
    String zone = conf.sessionLocalTimeZone();
    Digest digest = new Digest().add(rows.digest).addIdentity(session).add(settings).add(zone);
    return digest.add(LocalDate.now(DateTimeUtils.getZoneId(zone))).finish();
  }

  private static String lineOf(Unrepeatable refusal) {
    String id = refusal.id == null ? "" : "\t" + refusal.id;
    return "!" + refusal.getMessage().replace('\n', ' ').replace('\t', ' ') + id;
  }
}
