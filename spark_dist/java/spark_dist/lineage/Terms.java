package spark_dist.lineage;

import java.lang.reflect.Array;
import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.util.Locale;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.spark.broadcast.Broadcast;
import org.apache.spark.ml.param.Param;
import org.apache.spark.ml.param.Params;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Alias;
import org.apache.spark.sql.catalyst.expressions.Attribute;
import org.apache.spark.sql.catalyst.expressions.Cast;
import org.apache.spark.sql.catalyst.expressions.ExprId;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.ParseToTimestamp;
import org.apache.spark.sql.catalyst.expressions.PythonUDF;
import org.apache.spark.sql.catalyst.expressions.ScalaUDF;
import org.apache.spark.sql.catalyst.plans.logical.LogicalPlan;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.Decimal;
import org.apache.spark.sql.types.StringType;
import org.apache.spark.unsafe.types.UTF8String;
import scala.Product;
import scala.collection.Iterator;

/** The digest of expressions over some rows, and of the plain values in a plan's nodes. */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
final class Terms {
  /** A larger collection in a closure is a model's numbers, and is known by its identity. */
  private static final int MOST_ITEMS = 4096;

  private final Rows rows;
  private final Digest digest = new Digest();
  private boolean isInClosure;

  private Terms(Rows rows) {
    this.rows = rows;
  }

  /** A column keeps its digest under another name, and cast to its own type. */
  static String ofColumn(Expression value, Rows rows) {
    if (value instanceof Attribute) return rows.column((Attribute) value);
    if (value instanceof Alias) return ofColumn(((Alias) value).child(), rows);
    if (value instanceof Cast && ((Cast) value).child().dataType().equals(value.dataType())) {
      return ofColumn(((Cast) value).child(), rows);
    }
    Terms terms = new Terms(rows);
    terms.addExpression(value);
    return terms.digest.finish();
  }

  /** Of a node's class and fields, without the plans under it. */
  static String ofNode(LogicalPlan node, Rows rows) {
    Terms terms = new Terms(rows);
    terms.addProduct((Product) node);
    return terms.digest.finish();
  }

  static Object field(Object owner, String name) {
    try {
      return FieldUtils.readField(owner, name, true); // forceAccess
    } catch (IllegalAccessException error) {
      throw new Unrepeatable(owner.getClass().getName());
    }
  }

  /** The values of the fields that an object's own class declares, and that Spark would send. */
  static Object[] fields(Object owner) {
    Field[] all = owner.getClass().getDeclaredFields();
    Object[] values = new Object[all.length];
    for (int at = 0; at < all.length; at++) {
      boolean isSent = (all[at].getModifiers() & (Modifier.STATIC | Modifier.TRANSIENT)) == 0;
      if (isSent) values[at] = field(owner, all[at].getName());
    }
    return values;
  }

  static boolean isCompiled(Expression value) {
    return value.getClass().getName().startsWith("spark_dist.scoring.");
  }

  private static boolean isClosure(Object value) {
    return value.getClass().isSynthetic() || value.getClass().getName().contains("$anon");
  }

  private void addExpression(Expression value) {
    String name = Allowed.nameOf(value);
    if (value instanceof ScalaUDF) {
      addClosure(((ScalaUDF) value).function());
      add(value.dataType());
      add(value.children());
    } else if (value instanceof PythonUDF) {
      PythonUDF udf = (PythonUDF) value;
      throw new Unrepeatable("the Python UDF " + udf.name(), Long.valueOf(udf.resultId().id()));
    } else if (isCompiled(value)) {
      addCompiled(value);
    } else if (name.equals("Rand") || name.equals("Randn")) {
      if (Boolean.TRUE.equals(field(value, "hideSeed"))) throw new Unrepeatable("an unseeded rand");
      digest.add(name).add(rows.inOrder("rand"));
      add(value.children());
    } else if (name.equals("SparkPartitionID") || name.equals("MonotonicallyIncreasingID")) {
      digest.add(name).add(rows.inOrder("the numbering"));
    } else if (Allowed.has(name) && !isNow(value)) {
      addProduct((Product) value);
    } else {
      throw new Unrepeatable("the expression " + name);
    }
  }

  /** The optimizer reads a cast of this word as the current time. */
  private static boolean isNow(Expression value) {
    if (!(value instanceof Cast || value instanceof ParseToTimestamp)) return false;
    Expression text = (Expression) value.children().head();
    return text.dataType() instanceof StringType && text.foldable()
        && String.valueOf(text.eval((InternalRow) null)).toLowerCase(Locale.ROOT).contains("now");
  }

  /** A compiled model is known by its program, so each `transform` by it has the same digest. */
  private void addCompiled(Expression value) {
    Object function = ((Product) value).productElement(0);
    Object[] parts = fields(function);
    for (int at = 0; at < parts.length; at++) {
      add(parts[at] instanceof Broadcast ? ((Broadcast) parts[at]).value() : parts[at]);
    }
    scala.collection.Seq children = value.children();
    boolean isRow = value.getClass().getSimpleName().equals("ScoredRow");
    // A row does not read the fence that may follow its inputs.
    int count = isRow ? ((Integer) field(function, "width")).intValue() : children.size();
    digest.add(value.getClass().getName()).add(Integer.valueOf(count));
    Iterator each = children.iterator();
    for (int at = 0; at < count; at++) add(each.next());
  }

  /** Only MLlib's own functions are known to depend on nothing but what they capture. */
  private void addClosure(Object function) {
    requireMllib(function);
    boolean wasInClosure = isInClosure;
    isInClosure = true;
    digest.addIdentity(function.getClass());
    add(fields(function));
    isInClosure = wasInClosure;
  }

  /** MLlib's functions read their stage's Params as they run, and a setter may have changed one. */
  private void addStage(Params stage) {
    requireMllib(stage);
    digest.addIdentity(stage);
    Param[] params = stage.params();
    for (int at = 0; at < params.length; at++) {
      add(stage.get(params[at]));
      add(stage.getDefault(params[at]));
    }
  }

  private static void requireMllib(Object owner) {
    String name = owner.getClass().getName();
    if (!name.startsWith("org.apache.spark.ml.") && !name.startsWith("org.apache.spark.sql.ml.")) {
      throw new Unrepeatable("the UDF " + name);
    }
  }

  private void add(Object value) {
    if (value instanceof Expression) {
      digest.add(ofColumn((Expression) value, rows));
      // A column draws for every row, but a draw within an expression only where it is reached.
      if (!((Expression) value).deterministic()) digest.add("within");
    } else if (value == null || value instanceof LogicalPlan || value instanceof ExprId) {
      digest.add("");
    } else if (value instanceof String || value instanceof Number || value instanceof Boolean
        || value instanceof Decimal || value instanceof scala.Enumeration.Value) {
      digest.add(value.getClass().getName()).add(value);
    } else if (value instanceof UTF8String) {
      digest.add("text").addBytes(((UTF8String) value).getBytes());
    } else if (value instanceof byte[]) {
      digest.add("bytes").addBytes((byte[]) value);
    } else if (value instanceof DataType) {
      digest.add(((DataType) value).json());
    } else if (value instanceof Params) {
      addStage((Params) value);
    } else if (value.getClass().isArray() && isListed(Array.getLength(value))) {
      digest.add("array").add(Integer.valueOf(Array.getLength(value)));
      for (int at = 0; at < Array.getLength(value); at++) add(Array.get(value, at));
    } else if (value instanceof scala.collection.Iterable) {
      addItems((scala.collection.Iterable) value);
    } else if (isClosure(value)) {
      addClosure(value);
    } else if (value instanceof Product) {
      addProduct((Product) value);
    } else {
      digest.addIdentity(value);
    }
  }

  private boolean isListed(int size) {
    return !isInClosure || size <= MOST_ITEMS;
  }

  private void addItems(scala.collection.Iterable items) {
    digest.add("items").add(Integer.valueOf(items.size()));
    if (isListed(items.size())) {
      for (Iterator each = items.iterator(); each.hasNext(); ) add(each.next());
    } else {
      digest.addIdentity(items);
    }
  }

  private void addProduct(Product value) {
    digest.add(value.getClass().getName());
    for (int at = 0; at < value.productArity(); at++) add(value.productElement(at));
  }
}
