package spark_dist.scoring;

import java.util.ArrayList;
import java.util.HashSet;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Ascending$;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.NamedExpression;
import org.apache.spark.sql.catalyst.expressions.NamedExpression$;
import org.apache.spark.sql.catalyst.expressions.NullsFirst$;
import org.apache.spark.sql.catalyst.expressions.SortOrder;
import org.apache.spark.sql.catalyst.optimizer.ColumnPruning$;
import org.apache.spark.sql.catalyst.plans.logical.Filter;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.catalyst.plans.logical.Project;
import org.apache.spark.sql.catalyst.plans.logical.Sample;
import org.apache.spark.sql.catalyst.plans.logical.Sort;
import org.apache.spark.sql.catalyst.rules.Rule;
import org.apache.spark.sql.catalyst.trees.TreeNode;
import org.apache.spark.sql.catalyst.trees.TreePattern;
import scala.Function1;
import scala.Option;
import scala.runtime.AbstractPartialFunction;

/**
 * The optimizer rule that computes scores after a `randomSplit`, for the rows that it keeps.
 *
 * <p>Spark sorts each partition by all its columns, and then draws rows by their positions. A score
 * of earlier keys breaks no tie, so the sort gives the same order without it.
 */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
final class ScoresAfterSplits extends Rule {
  private static final int MOST_PREFIX_KEYS = 8;

  public TreeNode apply(TreeNode plan) {
    if (!plan.containsPattern(TreePattern.SORT())) return plan;
    TreeNode changed = plan.transformUp(new Rewrite());
    return changed == plan ? plan : (TreeNode) ColumnPruning$.MODULE$.apply((LogicalPlan) changed);
  }

  private static final class Rewrite extends AbstractPartialFunction {
    public boolean isDefinedAt(Object plan) {
      return plan instanceof Sample;
    }

    public Object applyOrElse(Object plan, Function1 otherwise) {
      if (!isDefinedAt(plan)) return otherwise.apply(plan);
      Sample sample = (Sample) plan;
      LogicalPlan below = sample.child();
      Object[] columns = array(sample.output());
      if (below instanceof Project) { // Spark has pruned or renamed columns
        columns = array(((Project) below).projectList());
        if (!areDeterministic(columns)) return sample;
        below = ((Project) below).child();
      }
      if (sample.withReplacement() || !(below instanceof Sort)) return sample;
      Split split = new Split((Sort) below);
      return split.isSuitable() ? (Object) split.rewritten(sample, columns) : (Object) sample;
    }
  }

  /** One split's sort, and the projections and filters that lead to it. */
  private static final class Split {
    final Sort sort;
    final Object[] orders;
    /** From the sort downwards. */
    final ArrayList<Object> chain = new ArrayList<Object>();
    final Ties ties = new Ties();
    final HashSet<Object> readBefore = new HashSet<Object>(), readAfter = new HashSet<Object>();
    final HashSet<Object> moved = new HashSet<Object>();
    boolean hasScores, hasPrefix, reusesIds;
    /** Whether a filter would change the scan's partitions, once a moved score's fence is pruned. */
    boolean needsFence;

    Split(Sort sort) {
      this.sort = sort;
      orders = array(sort.order());
      LogicalPlan plan = sort.child();
      boolean isFiltered = false;
      for (; plan instanceof Project || plan instanceof Filter; plan = childOf(plan)) {
        chain.add(plan);
        Object[] columns = columnsOf(plan);
        // A stage's own filter reads its fence, which therefore stays.
        isFiltered |= plan instanceof Filter && !(((Filter) plan).condition() instanceof Score);
        needsFence |= isFiltered && !areDeterministic(columns);
        for (int at = 0; at < columns.length; at++) {
          if (!(columns[at] instanceof Alias)) continue;
          reusesIds |= !ties.define((Alias) columns[at]);
          hasPrefix |= ((Alias) columns[at]).child() instanceof LeadingBits;
          hasScores |= Ties.isScore(((Alias) columns[at]).child());
        }
      }
      needsFence &= Scans.maySkipFiles(plan);
      Object[] given = array(plan.output());
      for (int at = 0; at < given.length; at++) reusesIds |= ties.isDefined((Attribute) given[at]);
    }

    /** Whether it is a sort as `randomSplit` makes it, of our scores, and not yet rewritten. */
    boolean isSuitable() {
      for (int at = 0; at < orders.length; at++) {
        SortOrder order = (SortOrder) orders[at];
        if (!(order.child() instanceof Attribute)
            || order.direction() != Ascending$.MODULE$
            || order.nullOrdering() != NullsFirst$.MODULE$) return false;
      }
      // Spark may sort a single key by radix, which leaves its ties in another order.
      if (sort.global() || orders.length < 2) return false;
      return hasScores && !reusesIds && !hasPrefix && !needsFence;
    }

    LogicalPlan rewritten(Sample sample, Object[] columns) {
      ArrayList<Object> keys = new ArrayList<Object>();
      for (int at = 0; at < orders.length; at++) {
        Attribute key = (Attribute) ((SortOrder) orders[at]).child();
        if (ties.addKey(key) && at > 0) continue;
        keys.add(key);
        readBefore.add(key.exprId());
      }
      boolean getsPrefix = LeadingBits.encodes(((Attribute) keys.get(0)).dataType());
      if (!getsPrefix && keys.size() == 1) keys.add(keys.get(0)); // lest it be sorted by radix
      if (!getsPrefix && keys.size() == orders.length) return sample; // nothing would change
      Object[] layers = new Object[chain.size()];
      for (int at = 0; at < layers.length; at++) layers[at] = scoresToMove((LogicalPlan) chain.get(at));
      LogicalPlan plan = withChild(sample, sorted(withoutMovedScores(), keys));
      for (int at = layers.length - 1; at >= 0; at--) plan = adding((ArrayList) layers[at], plan);
      return new Project(Node.list(columns), plan);
    }

    /** Those that neither the sort nor the chain above this plan reads. */
    ArrayList<Object> scoresToMove(LogicalPlan plan) {
      ArrayList<Object> scores = new ArrayList<Object>();
      if (plan instanceof Filter) addReferences(((Filter) plan).condition(), readBefore);
      Object[] columns = columnsOf(plan);
      for (int at = 0; at < columns.length; at++) {
        if (!(columns[at] instanceof Alias)) continue;
        Alias column = (Alias) columns[at];
        Expression value = column.child();
        boolean canMove = Ties.isScore(value) && value.deterministic() || value instanceof Attribute;
        if (canMove && !readBefore.contains(column.exprId())) {
          Expression unfenced = withoutFences(column);
          scores.add(unfenced);
          moved.add(column.exprId());
          addReferences(unfenced, readAfter);
        } else {
          addReferences(value, readBefore);
        }
      }
      return scores;
    }

    /** The chain, which now passes on the moved scores' inputs in their place. */
    LogicalPlan withoutMovedScores() {
      LogicalPlan plan = childOf((LogicalPlan) chain.get(chain.size() - 1));
      for (int link = chain.size() - 1; link >= 0; link--) {
        if (chain.get(link) instanceof Filter) {
          plan = withChild((LogicalPlan) chain.get(link), plan);
          continue;
        }
        ArrayList<Object> kept = new ArrayList<Object>();
        HashSet<Object> ids = new HashSet<Object>();
        Object[] own = columnsOf((LogicalPlan) chain.get(link)), given = array(plan.output());
        for (int at = 0; at < own.length; at++) {
          Object id = ((NamedExpression) own[at]).exprId();
          if (!moved.contains(id) && ids.add(id)) kept.add(own[at]);
        }
        for (int at = 0; at < given.length; at++) {
          Object id = ((Attribute) given[at]).exprId();
          if (readAfter.contains(id) && ids.add(id)) kept.add(given[at]);
        }
        plan = new Project(Node.list(kept.toArray()), plan);
      }
      return plan;
    }

    LogicalPlan sorted(LogicalPlan rows, ArrayList<Object> keys) {
      int count = 0, most = Math.min(keys.size(), MOST_PREFIX_KEYS);
      while (count < most && LeadingBits.encodes(((Attribute) keys.get(count)).dataType())) count++;
      if (count > 0) {
        ArrayList<Object> prefix = new ArrayList<Object>();
        prefix.add(new Alias(LeadingBits.of(keys.subList(0, count).toArray()), "sort_prefix",
            NamedExpression$.MODULE$.newExprId(), Node.list(new Object[0]), Option.empty(),
            Node.list(new Object[0])));
        rows = adding(prefix, rows);
        keys.add(0, ((Alias) prefix.get(0)).toAttribute());
      }
      Object[] order = new Object[keys.size()];
      for (int at = 0; at < order.length; at++) {
        order[at] = new SortOrder((Expression) keys.get(at), Ascending$.MODULE$, NullsFirst$.MODULE$,
            Node.list(new Object[0]));
      }
      Object[] arguments = new Object[sort.productArity()]; // Spark 4 has one more
      for (int at = 0; at < arguments.length; at++) arguments[at] = sort.productElement(at);
      arguments[0] = Node.list(order);
      return withChild((LogicalPlan) sort.makeCopy(arguments), rows);
    }
  }

  /** No filter can sink through a sample, so above one a scorer needs no fence. */
  static Expression withoutFences(Expression value) {
    Object[] children = array(value.children());
    if (children.length == 0) return value;
    boolean isRow = value instanceof ScoredRow;
    Object[] own = new Object[isRow ? ((Scorers) ((Node) value).function).width : children.length];
    for (int at = 0; at < own.length; at++) own[at] = withoutFences((Expression) children[at]);
    return isRow
        ? ((Node) value).with(Node.list(own)) : (Expression) value.withNewChildren(Node.list(own));
  }

  static LogicalPlan adding(ArrayList columns, LogicalPlan plan) {
    if (columns.isEmpty()) return plan;
    ArrayList<Object> all = new ArrayList<Object>();
    java.util.Collections.addAll(all, array(plan.output()));
    all.addAll(columns);
    return new Project(Node.list(all.toArray()), plan);
  }

  static void addReferences(Expression value, HashSet<Object> ids) {
    Object[] columns = array(value.references().toSeq());
    for (int at = 0; at < columns.length; at++) ids.add(((Attribute) columns[at]).exprId());
  }

  static boolean areDeterministic(Object[] columns) {
    for (int at = 0; at < columns.length; at++) {
      if (!((Expression) columns[at]).deterministic()) return false;
    }
    return true;
  }

  static Object[] columnsOf(LogicalPlan plan) {
    return plan instanceof Project ? array(((Project) plan).projectList()) : new Object[0];
  }

  static LogicalPlan childOf(LogicalPlan plan) {
    return (LogicalPlan) plan.children().head();
  }

  static LogicalPlan withChild(LogicalPlan plan, LogicalPlan child) {
    Object[] children = {child};
    return (LogicalPlan) plan.withNewChildren(Node.list(children));
  }

  static Object[] array(scala.collection.Seq items) {
    Object[] found = new Object[items.size()];
    scala.collection.Iterator each = items.iterator();
    for (int at = 0; at < found.length; at++) found[at] = each.next();
    return found;
  }
}
