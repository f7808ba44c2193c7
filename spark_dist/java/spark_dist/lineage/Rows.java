package spark_dist.lineage;

import java.util.HashMap;
import org.apache.spark.sql.catalyst.expressions.Attribute;

/** What a plan gives: a digest of which rows it has, and one of each column's values in them. */
final class Rows {
  String digest;
  /**
   * A digest of whatever else decides each row's partition and position, which seeded draws follow.
   * It is null if those may vary, as they do after a shuffle.
   */
  String order;
  boolean isSampled;
  /** By expression id: a digest, or an `Unrepeatable` for whoever reads the column. */
  final HashMap<Object, Object> columns = new HashMap<Object, Object>();

  String column(Attribute attribute) {
    Object found = columns.get(attribute.exprId());
    if (found instanceof String) return (String) found;
    throw found == null ? new Unrepeatable("a hidden column") : (Unrepeatable) found;
  }

  /** The digest of these rows in their order, for `what` depends on that. */
  String inOrder(String what) {
    if (order == null) throw new Unrepeatable(what + " of rows whose order may vary");
    return digest + order;
  }
}
