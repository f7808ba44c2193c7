package spark_dist.lineage;

import java.util.Map;
import java.util.TreeMap;
import org.apache.commons.lang3.reflect.MethodUtils;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.connector.catalog.SupportsRead;
import org.apache.spark.sql.execution.datasources.HadoopFsRelation;
import org.apache.spark.sql.execution.datasources.LogicalRelation;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;
import scala.Option;
import scala.collection.Iterator;

/** What a scan of a Delta Lake or Iceberg table would read, if it were planned now. */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
final class TableSnapshot {
  private static final String DELTA = "org.apache.spark.sql.delta.", ICEBERG = "org.apache.iceberg.";
  /** The releases of Spark on which ci/table-formats has checked how the libraries plan a scan. */
  private static final String TESTED = "(3\\.5|4\\.0)\\..*";

  final String digest;
  /** What else decides the order of the files. It is null if that may vary. */
  final String layout;
  /** It changes with each commit that the scan could see, and no rollback brings it back. */
  private final String commit;

  private TableSnapshot(String digest, String layout, String commit) {
    this.digest = digest;
    this.layout = layout;
    this.commit = commit;
  }

  static boolean isTable(Object leaf) {
    if (leaf instanceof DataSourceV2Relation) {
      return is(((DataSourceV2Relation) leaf).table(), ICEBERG + "spark.source.SparkTable");
    }
    Object files = leaf instanceof LogicalRelation ? (Object) ((LogicalRelation) leaf).relation() : null;
    return files instanceof HadoopFsRelation
        && is(((HadoopFsRelation) files).location(), DELTA + "files.TahoeLogFileIndex");
  }

  static boolean isAnyIn(LogicalPlan plan) {
    for (Iterator each = plan.collectLeaves().iterator(); each.hasNext(); ) {
      if (isTable(each.next())) return true;
    }
    return false;
  }

  /** The last commits of a plan's tables. Empty if it has none. */
  static String commitsOf(LogicalPlan plan, SparkSession session) {
    StringBuilder commits = new StringBuilder();
    for (Iterator each = plan.collectLeaves().iterator(); each.hasNext(); ) {
      LogicalPlan leaf = (LogicalPlan) each.next();
      if (isTable(leaf)) commits.append(of(leaf, session).commit + "\n");
    }
    return commits.toString();
  }

  static TableSnapshot of(LogicalPlan leaf, SparkSession session) {
    require(session.version().matches(TESTED), leaf);
    Option active = SparkSession.getActiveSession();
    SparkSession.setActiveSession(session); // both libraries take their settings from it
    try {
      return leaf instanceof LogicalRelation ? ofDelta((LogicalRelation) leaf)
          : ofIceberg((DataSourceV2Relation) leaf);
    } catch (Exception unknown) { // another release's classes, or a fault that the scan will report
      throw refusal(leaf);
    } finally {
      if (active.isDefined()) SparkSession.setActiveSession((SparkSession) active.get());
      else SparkSession.clearActiveSession();
    }
  }

  private static TableSnapshot ofDelta(LogicalRelation leaf) throws Exception {
    HadoopFsRelation files = (HadoopFsRelation) leaf.relation();
    Object index = files.location(), format = files.fileFormat();
    require(is(format, DELTA + "DeltaParquetFileFormat") && Boolean.FALSE.equals(get(format, "isCDCRead"))
        && Boolean.TRUE.equals(get(index, "partitionFilters.isEmpty"))
        && leaf.output().size() == files.schema().size(), leaf);
    Object snapshot = get(index, "getSnapshot");
    // A log that was put back from a copy uses its versions again, though not their times.
    String commit = get(snapshot, "metadata.id") + " " + get(snapshot, "version") + " "
        + get(snapshot, "logSegment.lastCommitFileModificationTimestamp");
    Digest digest = new Digest().add(commit).add(get(index, "path")).add(files.options());
    // The format decodes files by the table as it was when the frame was made.
    digest.add(get(format, "metadata.json")).add(get(format, "protocol.json"));
    // Each `Snapshot` caches its own list of the files.
    return new TableSnapshot(digest.finish(), new Digest().addIdentity(snapshot).finish(), commit);
  }

  private static TableSnapshot ofIceberg(DataSourceV2Relation leaf) throws Exception {
    Object table = get(leaf.table(), "table");
    // The metadata column `_deleted` adds rows.
    require(is(table, ICEBERG + "BaseTable")
        && leaf.output().size() == leaf.table().columns().length, leaf);
    // Iceberg itself refreshes the table and resolves any branch, tag or time. It lists no file yet.
    Object built = ((SupportsRead) leaf.table()).newScanBuilder(leaf.options()).build();
    require(is(built, ICEBERG + "spark.source.SparkBatchQueryScan"), leaf);
    Object scan = Terms.field(built, "scan"), metadata = get(table, "operations.current");
    // An incremental scan is no `BatchScan`.
    require(Class.forName(ICEBERG + "BatchScan", false, table.getClass().getClassLoader()).isInstance(scan), leaf);
    Object id = get(metadata, "uuid"), file = get(metadata, "metadataFileLocation");
    Object snapshot = get(scan, "snapshot");
    require(id != null && file != null && snapshot != null, leaf);
    Digest digest = new Digest().add(id).add(get(snapshot, "snapshotId"));
    // A column that is dropped and added again has a new id, but makes no new snapshot.
    digest.add(get(snapshot, "manifestListLocation")).add(get(scan, "schema"));
    digest.add(new TreeMap((Map) get(metadata, "properties")));
    digest.add(new TreeMap((Map) leaf.options().asCaseSensitiveMap()));
    // Several threads read the manifests, and so the files come in any order.
    return new TableSnapshot(digest.finish(), null, id + " " + file);
  }

  /** Calls each of the methods in a dotted path. */
  private static Object get(Object owner, String path) throws ReflectiveOperationException {
    String[] names = path.split("\\.");
    for (int at = 0; at < names.length; at++) owner = MethodUtils.invokeMethod(owner, names[at]);
    return owner;
  }

  private static boolean is(Object object, String className) {
    return object.getClass().getName().equals(className);
  }

  private static void require(boolean isKnown, LogicalPlan leaf) {
    if (!isKnown) throw refusal(leaf);
  }

  private static Unrepeatable refusal(LogicalPlan leaf) {
    String table = leaf instanceof LogicalRelation ? "a Delta Lake table" : "an Iceberg table";
    return new Unrepeatable("a read of " + table + " with no known snapshot", Plans.idOf(leaf));
  }
}
