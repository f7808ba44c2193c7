package spark_dist.lineage;

import java.util.ArrayList;
import java.util.HashSet;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.rdd.RDD;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.SparkSession;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.plans.logical.LocalRelation;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.SubqueryAlias;
import org.apache.spark.sql.execution.LogicalRDD;
import org.apache.spark.sql.execution.QueryExecution;
import org.apache.spark.sql.execution.columnar.InMemoryRelation;
import org.apache.spark.sql.types.StructType;
import scala.Option;
import scala.collection.Iterator;
import scala.collection.immutable.List;
import scala.collection.immutable.Nil$;

/** A frame's plan, cut in two under its last compiled model. Other models may have that input. */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
public final class ScoredInput {
  private final SparkSession session;
  /** The projections from the top down to the model's, each with only the columns that are read. */
  private final ArrayList<Object> above;
  private final LogicalPlan input;
  private final Rows rows;
  private final String key;

  private ScoredInput(SparkSession session, ArrayList<Object> above, LogicalPlan input) {
    this.session = session;
    this.above = above;
    this.input = input;
    rows = new Plans(session).rowsOf(input);
    Digest digest = new Digest().add(Lineage.withSettings(rows, session));
    Attribute[] output = Plans.outputOf(input);
    for (int at = 0; at < output.length; at++) digest.add(rows.column(output[at]));
    key = digest.finish();
  }

  /** Null if there is no such model, or if its input is in memory as it is. */
  static ScoredInput of(Dataset frame) {
    LogicalPlan plan = Lineage.withCaches(frame);
    ArrayList<Object> above = new ArrayList<Object>();
    HashSet<Object> read = new HashSet<Object>();
    Attribute[] output = Plans.outputOf(plan);
    for (int at = 0; at < output.length; at++) read.add(output[at].exprId());
    for (boolean scores = false; !scores; plan = Plans.child(plan, 0)) {
      if (plan instanceof SubqueryAlias) continue;
      if (!(plan instanceof Project)) return null;
      List columns = among(((Project) plan).projectList(), read);
      read.clear();
      for (Iterator each = columns.iterator(); each.hasNext(); ) {
        Expression column = (Expression) each.next();
        if (!column.deterministic()) return null; // stored rows may be partitioned in another way
        scores |= addInputs(column, read);
      }
      above.add(columns);
    }
    if (plan instanceof InMemoryRelation || plan instanceof LocalRelation
        || plan instanceof LogicalRDD || read.isEmpty()) {
      return null;
    }
    return new ScoredInput(frame.sparkSession(), above, new Project(among(plan.output(), read), plan));
  }

  public String key() {
    return key;
  }

  public boolean isSampled() {
    return rows.isSampled;
  }

  public JavaRDD inputRows() {
    return Lineage.query(input, session).toRdd().toJavaRDD();
  }

  /** The frame's query, over what `inputRows` gave here or for another input with this key. */
  public QueryExecution over(JavaRDD stored) throws ReflectiveOperationException {
    Class[] signature = {RDD.class, StructType.class, Boolean.TYPE};
    Object[] arguments = {stored.rdd(), input.schema(), Boolean.FALSE}; // isStreaming
    Dataset frame = (Dataset) session.getClass()
        .getMethod("internalCreateDataFrame", signature).invoke(session, arguments);
    LogicalPlan plan = frame.queryExecution().analyzed();
    Attribute[] given = Plans.outputOf(plan), wanted = Plans.outputOf(input);
    List none = Nil$.MODULE$, renamed = none;
    for (int at = 0; at < given.length; at++) {
      renamed = renamed.$colon$colon(new Alias(
          (Expression) given[at], wanted[at].name(), wanted[at].exprId(), none, noMetadata(), none));
    }
    plan = new Project(renamed, plan);
    for (int at = above.size() - 1; at >= 0; at--) plan = new Project((List) above.get(at), plan);
    return Lineage.query(plan, session);
  }

  private static Option noMetadata() {
    return Option.empty();
  }

  private static List among(scala.collection.Seq columns, HashSet<Object> ids) {
    List chosen = Nil$.MODULE$;
    for (Iterator each = columns.reverseIterator(); each.hasNext(); ) {
      Object column = each.next();
      if (ids.contains(((NamedExpression) column).exprId())) chosen = chosen.$colon$colon(column);
    }
    return chosen;
  }

  /** Returns whether the expression has a compiled model. */
  private static boolean addInputs(Expression value, HashSet<Object> ids) {
    if (value instanceof Attribute) ids.add(((Attribute) value).exprId());
    boolean scores = Terms.isCompiled(value);
    for (Iterator each = value.children().iterator(); each.hasNext(); ) {
      scores |= addInputs((Expression) each.next(), ids);
    }
    return scores;
  }
}
