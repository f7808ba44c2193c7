package spark_dist.scoring;

import java.io.Serializable;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.codegen.CodeBlock;
import org.apache.spark.sql.catalyst.expressions.codegen.ExprCode;
import org.apache.spark.sql.catalyst.expressions.codegen.Inline;
import scala.collection.immutable.List;
import scala.collection.immutable.Nil$;

/** A Catalyst expression with what a Scala case class would give it, for Scala 2.12 and 2.13. */
@SuppressWarnings({"rawtypes", "unchecked"}) // Janino infers no type arguments
public abstract class Node extends Expression implements Serializable {
  /** All that it holds besides its children. Equal ones mean the same function of them. */
  final Object function;

  final Expression[] inputs;
  private transient List listed;

  Node(Object function, scala.collection.Seq children) {
    this.function = function;
    inputs = new Expression[children.size()];
    scala.collection.Iterator each = children.iterator();
    for (int at = 0; at < inputs.length; at++) inputs[at] = (Expression) each.next();
  }

  abstract Expression with(scala.collection.Seq children);

  public static List list(Object[] items) {
    List list = Nil$.MODULE$;
    for (int at = items.length - 1; at >= 0; at--) list = list.$colon$colon(items[at]);
    return list;
  }

  static ExprCode withCode(ExprCode result, String code) {
    Object[] around = {"", ""}, inside = {new Inline(code)};
    result.code_$eq(new CodeBlock(list(around), list(inside)));
    return result;
  }

  public scala.collection.immutable.Seq children() {
    if (listed == null) listed = list(inputs);
    return listed;
  }

  public Expression withNewChildrenInternal(scala.collection.IndexedSeq children) {
    return with(children);
  }

  public Expression withNewChildrenInternal(scala.collection.immutable.IndexedSeq children) {
    return with(children);
  }

  public int productArity() {
    return 2;
  }

  public Object productElement(int at) {
    return at == 0 ? function : (Object) children();
  }

  public String productPrefix() {
    return getClass().getSimpleName();
  }

  /** Spark would look for a Scala constructor's names. */
  public List jsonFields() {
    return Nil$.MODULE$;
  }

  public boolean canEqual(Object other) {
    return other != null && other.getClass() == getClass();
  }

  public boolean equals(Object other) {
    return canEqual(other)
        && function.equals(((Node) other).function)
        && java.util.Arrays.equals(inputs, ((Node) other).inputs);
  }

  public int hashCode() {
    return 31 * function.hashCode() + java.util.Arrays.hashCode(inputs);
  }
}
