package spark_dist.scoring;

import java.io.Serializable;
import java.util.function.IntFunction;
import java.util.function.IntToDoubleFunction;
import org.apache.spark.ml.linalg.VectorUDT;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.codegen.CodeGenerator;
import org.apache.spark.sql.catalyst.expressions.codegen.CodegenContext;
import org.apache.spark.sql.catalyst.expressions.codegen.ExprCode;
import org.apache.spark.sql.types.BooleanType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DoubleType;
import org.apache.spark.sql.types.IntegerType;

/** The expression for one output of its child, a `ScoredRow`. */
@SuppressWarnings({"rawtypes", "unchecked"}) // Janino infers no type arguments
public final class Score extends Node {
  /** An output's number in its scorer, and its column's type. */
  public static final class Output implements Serializable {
    final int number;
    final DataType type;
    final boolean nullable;
    /** Whether it sorts as equal in rows whose inputs do. */
    boolean keepsTies;

    public Output(int number, DataType type, boolean nullable) {
      this.number = number;
      this.type = type;
      this.nullable = nullable;
    }

    public boolean equals(Object other) {
      return other instanceof Output && ((Output) other).number == number;
    }

    public int hashCode() {
      return number;
    }

    public String toString() {
      return Integer.toString(number);
    }
  }

  public Score(Object output, scala.collection.Seq children) {
    super(output, children);
  }

  Expression with(scala.collection.Seq children) {
    return new Score(function, children);
  }

  /** Whether it can give a number as this type. Any other needs a cast from a double. */
  public static boolean isPrimitive(DataType type) {
    return type instanceof DoubleType || type instanceof IntegerType || type instanceof BooleanType;
  }

  boolean isVector() {
    return dataType() instanceof VectorUDT;
  }

  /** The same vector as an array of doubles. */
  Score asArray(DataType type, boolean nullable) {
    return new Score(new Output(~((Output) function).number, type, nullable), children());
  }

  public String prettyName() {
    return "spark_dist_score";
  }

  public boolean nullable() {
    return ((Output) function).nullable;
  }

  public DataType dataType() {
    return ((Output) function).type;
  }

  /** Newer optimizers then do not copy it into a filter. */
  public boolean expensive() {
    return true;
  }

  public Object eval(InternalRow row) {
    Object scorer = inputs[0].eval(row);
    int number = ((Output) function).number;
    if (!isPrimitive(dataType())) return ((IntFunction) scorer).apply(number);
    double value = ((IntToDoubleFunction) scorer).applyAsDouble(number);
    if (Double.doubleToRawLongBits(value) == Program.NULL_BITS) return null;
    if (dataType() instanceof BooleanType) return Boolean.valueOf(value != 0);
    if (dataType() instanceof IntegerType) return Integer.valueOf((int) value);
    return Double.valueOf(value);
  }

  public ExprCode doGenCode(CodegenContext context, ExprCode result) {
    ExprCode row = inputs[0].genCode(context);
    String type = CodeGenerator.javaType(dataType()), found = context.freshName("score");
    String call = row.value().code() + ").apply", number = "(" + function + ");\n";
    String code, isNull, value = "(" + type + ") " + found;
    if (isPrimitive(dataType())) {
      code = "double " + found + " = ((java.util.function.IntToDoubleFunction) " + call + "AsDouble";
      isNull = "java.lang.Double.doubleToRawLongBits(" + found + ") == " + Program.NULL_BITS + "L";
      if (dataType() instanceof BooleanType) value = found + " != 0";
    } else {
      code = "java.lang.Object " + found + " = ((java.util.function.IntFunction) " + call;
      isNull = found + " == null";
    }
    return withCode(result, row.code().toString() + "\n" + code + number
        + "boolean " + result.isNull().code() + " = " + isNull + ";\n"
        + type + " " + result.value().code() + " = " + value + ";");
  }
}
