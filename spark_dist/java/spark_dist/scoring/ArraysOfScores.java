package spark_dist.scoring;

import org.apache.spark.sql.ExperimentalMethods;
import org.apache.spark.sql.catalyst.expressions.ScalaUDF;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.catalyst.trees.TreePattern;
import org.apache.spark.sql.types.DataTypes;
import scala.Function1;
import scala.runtime.AbstractPartialFunction;

/**
 * The optimizer rule that has a scorer give `vector_to_array` of its output by itself.
 *
 * <p>That is how programs read a probability, and its UDF takes as long as a linear pipeline.
 */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
final class ArraysOfScores extends Rule {
  /** Where Spark 3 and Spark 4 define it. They have no other UDF of a vector to doubles. */
  private static final String[] OWNERS = {
    "org.apache.spark.ml.functions$", "org.apache.spark.sql.ml.InternalFunctionRegistration$"
  };

  /** Adds it, and the rule for splits, unless the session has them. */
  static void addTo(ExperimentalMethods session) {
    synchronized (session) {
      scala.collection.Seq rules = session.extraOptimizations();
      Object[] all = new Object[rules.size() + 2];
      for (int at = 0; at < rules.size(); at++) {
        all[at] = rules.apply(at);
        if (all[at] instanceof ArraysOfScores) return;
      }
      all[rules.size()] = new ArraysOfScores();
      all[rules.size() + 1] = new ScoresAfterSplits();
      session.extraOptimizations_$eq(Node.list(all));
    }
  }

  public TreeNode apply(TreeNode plan) {
    if (!plan.containsPattern(TreePattern.SCALA_UDF())) return plan;
    return (TreeNode) ((LogicalPlan) plan).transformAllExpressions(new Rewrite());
  }

  private static final class Rewrite extends AbstractPartialFunction {
    public boolean isDefinedAt(Object expression) {
      if (!(expression instanceof ScalaUDF)) return false;
      ScalaUDF udf = (ScalaUDF) expression;
      String owner = udf.function().getClass().getName();
      return (owner.startsWith(OWNERS[0]) || owner.startsWith(OWNERS[1]))
          && udf.dataType().equals(DataTypes.createArrayType(DataTypes.DoubleType, false))
          && udf.children().size() == 1
          && udf.children().head() instanceof Score
          && ((Score) udf.children().head()).isVector();
    }

    public Object applyOrElse(Object expression, Function1 otherwise) {
      if (!isDefinedAt(expression)) return otherwise.apply(expression);
      ScalaUDF udf = (ScalaUDF) expression;
      return ((Score) udf.children().head()).asArray(udf.dataType(), udf.nullable());
    }
  }
}
