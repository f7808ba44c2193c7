package spark_dist.scoring;

import java.util.function.Supplier;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.codegen.CodegenContext;
import org.apache.spark.sql.catalyst.expressions.codegen.ExprCode;
import org.apache.spark.sql.catalyst.expressions.codegen.FalseLiteral$;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DoubleType;
import org.apache.spark.sql.types.ObjectType;

/**
 * The expression whose value is a scorer that holds the current row's inputs.
 *
 * <p>It computes nothing. Each `Score` above it asks for one output, and Spark's elimination of
 * common subexpressions makes them share the steps. Spark's generated code names only the JDK's
 * types, since the driver compiles it too, and without our jar.
 */
@SuppressWarnings({"rawtypes", "unchecked"}) // Janino infers no type arguments
public final class ScoredRow extends Node {
  private static final String SUPPLIER = "java.util.function.Supplier";

  private transient volatile ThreadLocal<Object> interpreted;

  public ScoredRow(Object scorers, scala.collection.Seq children) {
    super(scorers, children);
  }

  Expression with(scala.collection.Seq children) {
    return new ScoredRow(function, children);
  }

  public String prettyName() {
    return "scored_row";
  }

  public boolean nullable() {
    return false;
  }

  public DataType dataType() {
    return new ObjectType(Object.class);
  }

  public Object eval(InternalRow row) {
    if (interpreted == null) interpreted = new ThreadLocal<Object>();
    ThreadLocal<Object> own = interpreted;
    if (own.get() == null) own.set(((Scorers) function).get());
    Object scorer = own.get();
    Object[] registers = (Object[]) ((Supplier) scorer).get();
    for (int at = 0; at < ((Scorers) function).width; at++) {
      Object value = inputs[at].eval(row);
      if (isNumber(at)) {
        ((double[]) registers[0])[at] = value == null
            ? Double.longBitsToDouble(Program.NULL_BITS) : ((Double) value).doubleValue();
      } else {
        ((Object[]) registers[1])[at] = value;
      }
    }
    ((Runnable) scorer).run();
    return scorer;
  }

  public ExprCode doGenCode(CodegenContext context, ExprCode result) {
    String scorer = field(context, "java.lang.Object", "scorer");
    String numbers = field(context, "double[]", "numbers");
    String objects = field(context, "java.lang.Object[]", "objects");
    Object[] stores = new Object[((Scorers) function).width];
    for (int at = 0; at < stores.length; at++) {
      ExprCode input = inputs[at].genCode(context);
      String nothing = "java.lang.Double.longBitsToDouble(" + Program.NULL_BITS + "L)";
      stores[at] = input.code().toString() + "\n" + (isNumber(at) ? numbers : objects) + "[" + at
          + "] = " + input.isNull().code() + " ? " + (isNumber(at) ? nothing : "null") + " : "
          + input.value().code() + ";\n";
    }
    String maker = context.addReferenceObj("scorers", function, SUPPLIER);
    String registers = "((java.lang.Object[]) ((" + SUPPLIER + ") " + scorer + ").get())";
    String code = "if (" + scorer + " == null) {\n"
        + scorer + " = " + maker + ".get();\n"
        + numbers + " = (double[]) " + registers + "[0];\n"
        + objects + " = (java.lang.Object[]) " + registers + "[1];\n}\n"
        + context.splitExpressionsWithCurrentInputs(list(stores), "load", list(new Object[0]),
            "void", context.splitExpressionsWithCurrentInputs$default$5(),
            context.splitExpressionsWithCurrentInputs$default$6())
        + "\n((java.lang.Runnable) " + scorer + ").run();\n"
        + "java.lang.Object " + result.value().code() + " = " + scorer + ";";
    result.isNull_$eq(FalseLiteral$.MODULE$);
    return withCode(result, code);
  }

  private boolean isNumber(int at) {
    return inputs[at].dataType() instanceof DoubleType;
  }

  private static String field(CodegenContext context, String type, String name) {
    return context.addMutableState(type, name, context.addMutableState$default$3(), true, true);
  }
}
