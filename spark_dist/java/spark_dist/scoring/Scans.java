package spark_dist.scoring;

import org.apache.spark.sql.catalyst.catalog.HiveTableRelation;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.execution.datasources.HadoopFsRelation;
import org.apache.spark.sql.execution.datasources.InMemoryFileIndex;
import org.apache.spark.sql.execution.datasources.LogicalRelation;
import org.apache.spark.sql.execution.datasources.v2.DataSourceV2Relation;

/** What a filter does to a scan that it reaches. */
final class Scans {
  private Scans() {}

  /**
   * Whether it may skip whole files. Spark then deals the others into different partitions, and a
   * seeded draw keeps different rows. So a filter must reach such a scan only where it does in MLlib.
   */
  static boolean maySkipFiles(LogicalPlan plan) {
    if (plan instanceof HiveTableRelation || plan instanceof DataSourceV2Relation) return true;
    if (!(plan instanceof LogicalRelation)) return false;
    Object source = ((LogicalRelation) plan).relation();
    if (!(source instanceof HadoopFsRelation)) return true;
    HadoopFsRelation files = (HadoopFsRelation) source;
    return !(files.location() instanceof InMemoryFileIndex) || files.partitionSchema().length() > 0;
  }
}
