package spark_dist.lineage;

import java.io.IOException;
import org.apache.spark.api.python.PythonFunction;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.plans.logical.LocalRelation;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.OneRowRelation;
import org.apache.spark.sql.catalyst.plans.logical.Range;
import org.apache.spark.sql.execution.LogicalRDD;
import org.apache.spark.sql.execution.columnar.CachedRDDBuilder;
import org.apache.spark.sql.execution.columnar.InMemoryRelation;
import org.apache.spark.sql.execution.datasources.HadoopFsRelation;
import org.apache.spark.sql.execution.datasources.LogicalRelation;
import scala.collection.Iterator;

/** The allow-list of a plan's leaves: local rows, checkpoints, cached frames, tables and files. */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
final class Sources {
  /** The classes whose functions `createDataFrame` applies to local rows. */
  private static final String CONVERTERS = "org\\.apache\\.spark\\.(rdd\\.RDD|api\\.python\\.SerDeUtil"
      + "|sql\\.(classic\\.)?SparkSession|sql\\.api\\.python\\.PythonSQLUtils"
      + "|sql\\.execution\\.python\\.EvaluatePython|sql\\.execution\\.arrow\\.ArrowConverters)\\$.*";
  private static final int MOST_COMMAND_BYTES = 1 << 14;

  private Sources() {}

  static Rows rowsOf(LogicalPlan leaf, SparkSession session) {
    Digest digest = new Digest().add(leaf.getClass().getName());
    boolean isOrdered = true;
    String layout = "";
    if (leaf instanceof LocalRelation) {
      // Each query has a copy of the list, but of none of its rows, which were made for this one.
      scala.collection.Seq data = ((LocalRelation) leaf).data();
      digest.add(data.size() + leaf.schema().json());
      if (!data.isEmpty()) digest.addIdentity(data.head()).addIdentity(data.last());
    } else if (leaf instanceof Range) {
      Range range = (Range) leaf;
      digest.add(range.start() + " " + range.end() + " " + range.step() + " " + range.numSlices());
    } else if (leaf instanceof InMemoryRelation) {
      digest.addIdentity(lasting(((InMemoryRelation) leaf).cacheBuilder()));
    } else if (leaf instanceof LogicalRDD && isFixed(((LogicalRDD) leaf).rdd())) {
      digest.addIdentity(((LogicalRDD) leaf).rdd());
    } else if (TableSnapshot.isTable(leaf)) {
      TableSnapshot table = TableSnapshot.of(leaf, session);
      digest.add(leaf.schema().json()).add(table.digest);
      layout = table.layout;
      isOrdered = layout != null;
    } else if (leaf instanceof LogicalRelation
        && ((LogicalRelation) leaf).relation() instanceof HadoopFsRelation) {
      HadoopFsRelation files = (HadoopFsRelation) ((LogicalRelation) leaf).relation();
      try {
        digest.add(leaf.schema().json()).add(FileVersions.of(files));
      } catch (IOException error) {
        throw new Unrepeatable("files that cannot be listed: " + error);
      }
      isOrdered = files.bucketSpec().isEmpty(); // a scan keeps buckets only if they are of use
    } else if (!(leaf instanceof OneRowRelation)) {
      throw new Unrepeatable(readOf(leaf), Plans.idOf(leaf));
    }
    Rows rows = new Rows();
    rows.digest = digest.finish();
    // Files and local rows are split by the number of cores.
    if (isOrdered) rows.order = layout + session.sparkContext().defaultParallelism();
    Attribute[] output = Plans.outputOf(leaf);
    for (int at = 0; at < output.length; at++) {
      rows.columns.put(output[at].exprId(), new Digest().add(rows.digest + at).finish());
    }
    return rows;
  }

  /** It names no table or address, which may hold a password. */
  private static String readOf(LogicalPlan leaf) {
    if (leaf instanceof LogicalRDD) return "the computation of an RDD";
    Object source = leaf instanceof LogicalRelation ? (Object) ((LogicalRelation) leaf).relation() : leaf;
    String name = source.getClass().getName();
    name = name.substring(name.lastIndexOf('.') + 1);
    return name.equals("JDBCRelation") ? "a JDBC read" : "a read of a " + name;
  }

  /** Whatever is under a cache is evaluated once, if the cache never drops a block. */
  private static Object lasting(CachedRDDBuilder cache) {
    RDD blocks = (RDD) Terms.field(cache, "_cachedColumnBuffers");
    if ((blocks == null ? cache.storageLevel() : blocks.getStorageLevel()).useDisk()) return cache;
    throw new Unrepeatable("a cache that may drop its rows");
  }

  /** Whether it is a checkpoint, or what `createDataFrame` makes of rows on the driver. */
  private static boolean isFixed(RDD rdd) {
    String name = rdd.getClass().getName();
    if (rdd.isCheckpointed() || name.equals("org.apache.spark.rdd.ParallelCollectionRDD")) return true;
    boolean onlyConverts = name.equals("org.apache.spark.rdd.MapPartitionsRDD")
        ? isConverter(Terms.field(rdd, "f"))
        : name.equals("org.apache.spark.api.python.PythonRDD")
            && isIdentity((PythonFunction) Terms.field(rdd, "func"));
    return onlyConverts && isFixed(((org.apache.spark.Dependency) rdd.dependencies().head()).rdd());
  }

  private static boolean isConverter(Object function) {
    if (!function.getClass().getName().matches(CONVERTERS)) return false;
    Object[] captured = Terms.fields(function);
    for (int at = 0; at < captured.length; at++) {
      Object one = captured[at];
      boolean isFunction = one instanceof scala.Function1 || one instanceof scala.Function2
          || one instanceof scala.Function3;
      if (isFunction && !(one instanceof scala.collection.Iterable) && !isConverter(one)) return false;
    }
    return true;
  }

  /** pyspark pickles rows again by mapping the identity. It chains any more in a `pipeline_func`. */
  private static boolean isIdentity(PythonFunction function) {
    if (function.command().size() > MOST_COMMAND_BYTES) return false;
    StringBuilder pickled = new StringBuilder();
    for (Iterator each = function.command().iterator(); each.hasNext(); ) {
      pickled.append((char) ((Byte) each.next()).byteValue());
    }
    return pickled.indexOf("RDD._reserialize.<locals>.<lambda>") >= 0
        && pickled.indexOf("pipeline_func") < 0;
  }
}
