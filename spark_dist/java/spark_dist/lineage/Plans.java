package spark_dist.lineage;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.Deduplicate;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import scala.collection.Iterator;

/**
 * Works out the `Rows` of an analysed plan, by an allow-list of operators.
 *
 * <p>Names and metadata are no part of a digest, and nor are the columns that nothing reads.
 */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
final class Plans {
  private static final String PACKAGE = "org.apache.spark.sql.catalyst.plans.logical.";
  private static final List<String> WRAPPERS = words("SubqueryAlias View");
  private static final List<String> KEEP_ORDER = words("Filter Sample Generate Sort");
  private static final List<String> REORDER =
      words("Repartition RepartitionByExpression ResolvedHint Join Aggregate Distinct Deduplicate");

  private final SparkSession session;

  Plans(SparkSession session) {
    this.session = session;
  }

  Rows rowsOf(LogicalPlan plan) {
    if (plan.isStreaming()) throw new Unrepeatable("a stream");
    if (plan.children().isEmpty()) return Sources.rowsOf(plan, session);
    String name = plan.getClass().getName().replace(PACKAGE, "");
    if (WRAPPERS.contains(name)) return rowsOf(child(plan, 0));
    if (name.equals("Project")) return projected((Project) plan);
    if (name.equals("Union")) return united(plan);
    if (KEEP_ORDER.contains(name) || REORDER.contains(name)) return operated(plan, name);
    boolean runsPython = name.matches(".*In(Pandas|Arrow)|PythonMapInArrow");
    throw new Unrepeatable("the operator " + name, runsPython ? idOf(plan) : null);
  }

  static LogicalPlan child(LogicalPlan plan, int at) {
    return (LogicalPlan) plan.children().apply(at);
  }

  static Attribute[] outputOf(LogicalPlan plan) {
    ArrayList<Object> all = new ArrayList<Object>();
    for (Iterator each = plan.output().iterator(); each.hasNext(); ) all.add(each.next());
    return (Attribute[]) all.toArray(new Attribute[0]);
  }

  /** For a node that makes its columns. Their ids are unique to it, and derived frames keep them. */
  static Object idOf(LogicalPlan plan) {
    Attribute[] output = outputOf(plan);
    return output.length == 0 ? null : Long.valueOf(output[0].exprId().id());
  }

  private Rows projected(Project plan) {
    Rows given = rowsOf(plan.child()), rows = new Rows();
    rows.digest = given.digest;
    rows.order = given.order;
    rows.isSampled = given.isSampled;
    rows.columns.putAll(given.columns);
    for (Iterator each = plan.projectList().iterator(); each.hasNext(); ) {
      Expression value = (Expression) each.next();
      if (value instanceof Attribute) continue;
      Object column;
      try {
        column = Terms.ofColumn(value, given);
      } catch (Unrepeatable ifRead) {
        column = ifRead;
      }
      rows.columns.put(((NamedExpression) value).exprId(), column);
      // It keeps later filters from the scan, which may then split its files in another way.
      if (rows.order != null && !value.deterministic()) {
        rows.order = new Digest().add(given.order).add(given.digest).finish();
      }
    }
    return rows;
  }

  private Rows united(LogicalPlan plan) {
    Attribute[] output = outputOf(plan);
    Digest digest = new Digest().add("Union"), order = new Digest();
    Digest[] columns = new Digest[output.length];
    for (int at = 0; at < columns.length; at++) columns[at] = new Digest();
    Rows rows = new Rows();
    boolean isOrdered = true;
    for (int side = 0; side < plan.children().size(); side++) {
      Rows part = rowsOf(child(plan, side));
      digest.add(part.digest);
      order.add(part.order);
      isOrdered &= part.order != null;
      rows.isSampled |= part.isSampled;
      Attribute[] own = outputOf(child(plan, side));
      for (int at = 0; at < own.length; at++) {
        try {
          columns[at].add(part.column(own[at]));
        } catch (Unrepeatable ifRead) {
          rows.columns.put(output[at].exprId(), ifRead);
        }
      }
    }
    for (int at = 0; at < output.length; at++) {
      rows.columns.putIfAbsent(output[at].exprId(), columns[at].finish());
    }
    rows.digest = digest.finish();
    rows.order = isOrdered ? order.finish() : null;
    return rows;
  }

  private Rows operated(LogicalPlan plan, String name) {
    Rows rows = name.equals("Join") ? paired(plan) : rowsOf(child(plan, 0));
    Attribute[] output = outputOf(plan);
    ArrayList<Object> made = new ArrayList<Object>();
    for (int at = 0; at < output.length; at++) {
      Object id = output[at].exprId();
      if (rows.columns.putIfAbsent(id, "output " + at) == null) made.add(id);
    }
    Digest digest = new Digest().add(rows.digest).add(Terms.ofNode(plan, rows));
    if (name.equals("Sample")) {
      if (Terms.field(plan, "seed") == scala.Option.empty()) {
        throw new Unrepeatable("an unseeded sample");
      }
      digest.add(rows.inOrder("a sample"));
      rows.isSampled = true;
    } else if (name.equals("Distinct")) {
      for (int at = 0; at < output.length; at++) digest.add(rows.column(output[at]));
    } else if (plan instanceof Deduplicate && !readsAll(plan)) {
      throw new Unrepeatable("a choice among duplicates");
    }
    rows.digest = digest.finish();
    for (int at = 0; at < made.size(); at++) {
      Object id = made.get(at);
      rows.columns.put(id, new Digest().add(rows.digest).add(rows.columns.get(id)).finish());
    }
    // A sort leaves no ties only by all columns, as `randomSplit` has it.
    boolean mayReorder = name.equals("Sort")
        ? Boolean.TRUE.equals(Terms.field(plan, "global")) || !readsAll(plan)
        : REORDER.contains(name);
    if (mayReorder) rows.order = null;
    return rows;
  }

  /** Both sides of a join. Their columns differ even where the sides are the same. */
  private Rows paired(LogicalPlan plan) {
    Rows rows = new Rows();
    Digest digest = new Digest();
    for (int side = 0; side < 2; side++) {
      Rows part = rowsOf(child(plan, side));
      digest.add(part.digest);
      Attribute[] own = outputOf(child(plan, side));
      for (int at = 0; at < own.length; at++) {
        Object column = part.columns.get(own[at].exprId());
        if (column instanceof String) column = new Digest().add("side " + side).add(column).finish();
        rows.columns.put(own[at].exprId(), column);
      }
    }
    rows.digest = digest.finish();
    return rows;
  }

  private static boolean readsAll(LogicalPlan plan) {
    return child(plan, 0).outputSet().subsetOf(plan.references());
  }

  private static List<String> words(String text) {
    return Arrays.<String>asList(text.split(" "));
  }
}
