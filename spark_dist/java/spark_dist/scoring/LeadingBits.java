package spark_dist.scoring;

import java.io.Serializable;
import java.util.Arrays;
import java.util.function.ToLongFunction;
import org.apache.spark.ml.linalg.VectorUDT;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.Expression;
import org.apache.spark.sql.catalyst.expressions.codegen.CodegenContext;
import org.apache.spark.sql.catalyst.expressions.codegen.ExprCode;
import org.apache.spark.sql.catalyst.expressions.codegen.FalseLiteral$;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructField;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.types.UTF8String;

/**
 * The expression for the first 63 bits of an encoding of its children that keeps their order.
 *
 * <p>Rows that tie get the same bits, and a lesser row never gets greater ones. So as a first key it
 * changes no order. Spark compares the first key without visiting the rows, which is far quicker.
 */
@SuppressWarnings({"rawtypes", "unchecked", "cast"}) // Janino infers no type arguments
public final class LeadingBits extends Node {
  private static final DataType[] PLAIN = {
    DataTypes.BooleanType, DataTypes.ByteType, DataTypes.ShortType, DataTypes.IntegerType,
    DataTypes.LongType, DataTypes.FloatType, DataTypes.DoubleType, DataTypes.DateType,
    DataTypes.TimestampType, DataTypes.TimestampNTZType, DataTypes.StringType
  };

  public LeadingBits(Object encoder, scala.collection.Seq children) {
    super(encoder, children);
  }

  /** For keys that ascend with their nulls first, and whose types it `encodes`. */
  static LeadingBits of(Object[] keys) {
    DataType[] types = new DataType[keys.length];
    for (int at = 0; at < keys.length; at++) {
      DataType type = ((Expression) keys[at]).dataType();
      types[at] = type instanceof VectorUDT ? (DataType) ((VectorUDT) type).sqlType() : type;
    }
    return new LeadingBits(new Encoder(types), list(keys));
  }

  static boolean isPlain(DataType type) {
    for (int at = 0; at < PLAIN.length; at++) {
      if (type.equals(PLAIN[at])) return true;
    }
    return false;
  }

  static boolean encodes(DataType type) {
    if (type instanceof ArrayType) return isPlain(((ArrayType) type).elementType());
    return type instanceof VectorUDT || isPlain(type);
  }

  Expression with(scala.collection.Seq children) {
    return new LeadingBits(function, children);
  }

  public String prettyName() {
    return "spark_dist_leading_bits";
  }

  public boolean nullable() {
    return false;
  }

  public DataType dataType() {
    return DataTypes.LongType;
  }

  public Object eval(InternalRow row) {
    Object[] values = new Object[inputs.length];
    for (int at = 0; at < values.length; at++) values[at] = inputs[at].eval(row);
    return Long.valueOf(((Encoder) function).applyAsLong(values));
  }

  public ExprCode doGenCode(CodegenContext context, ExprCode result) {
    String values = context.freshName("keys");
    String code = "java.lang.Object[] " + values + " = new java.lang.Object[" + inputs.length + "];\n";
    for (int at = 0; at < inputs.length; at++) {
      ExprCode input = inputs[at].genCode(context);
      code += input.code().toString() + "\nif (!(" + input.isNull().code() + ")) "
          + values + "[" + at + "] = " + input.value().code() + ";\n";
    }
    String encoder = context.addReferenceObj("encoder", function, "java.util.function.ToLongFunction");
    result.isNull_$eq(FalseLiteral$.MODULE$);
    return withCode(
        result, code + "long " + result.value().code() + " = " + encoder + ".applyAsLong(" + values + ");");
  }

  static final class Encoder implements ToLongFunction, Serializable {
    final DataType[] types;

    Encoder(DataType[] types) {
      this.types = types;
    }

    public long applyAsLong(Object values) {
      Bits bits = new Bits();
      for (int at = 0; at < types.length; at++) bits.value(((Object[]) values)[at], types[at]);
      return bits.written;
    }

    public boolean equals(Object other) {
      return other instanceof Encoder && Arrays.equals(types, ((Encoder) other).types);
    }

    public int hashCode() {
      return Arrays.hashCode(types);
    }

    public String toString() {
      return types.length + " keys";
    }
  }

  /** No value's code starts with another's. One that does not tell its value exactly is the last. */
  static final class Bits {
    /** Below this, a whole double tells which long it was. */
    private static final double EXACT = 4503599627370496.0;

    long written;
    private int free = 63;

    void value(Object value, DataType type) {
      if (free == 0) return;
      write(value == null ? 0L : 1L, 1);
      if (value instanceof Number) {
        number(((Number) value).doubleValue());
      } else if (value instanceof Boolean) {
        write(((Boolean) value).booleanValue() ? 1L : 0L, 1);
      } else if (value instanceof UTF8String) {
        text((UTF8String) value);
      } else if (value instanceof ArrayData) {
        ArrayData items = (ArrayData) value;
        DataType own = ((ArrayType) type).elementType();
        for (int at = 0; at < items.numElements() && free > 0; at++) {
          write(1L, 1);
          value(items.isNullAt(at) ? null : items.get(at, own), own);
        }
        write(0L, 1);
      } else if (value != null) {
        InternalRow row = (InternalRow) value;
        StructField[] fields = ((StructType) type).fields();
        for (int at = 0; at < fields.length; at++) {
          DataType own = fields[at].dataType();
          value(row.isNullAt(at) ? null : row.get(at, own), own);
        }
      }
    }

    /** The sign and length of its floor in 7 bits, the floor's other bits, and then any fraction. */
    private void number(double value) {
      if (!(Math.abs(value) < EXACT)) { // NaN sorts last, and its bits are the greatest
        write(value < 0 ? 0L : 127L, 7);
        write(value < 0 ? ~Double.doubleToLongBits(value) : Double.doubleToLongBits(value), 63);
        return;
      }
      double floor = Math.floor(value);
      long size = (long) Math.abs(floor);
      int length = 64 - Long.numberOfLeadingZeros(size);
      write((long) (floor < 0 ? 64 - length : 64 + length), 7);
      if (length > 1) write(floor < 0 ? ~size : size, length - 1);
      write(value == floor ? 0L : 1L, 1);
      if (value != floor) write(Double.doubleToLongBits(value - floor), 62);
    }

    /** Its bytes, and then a zero. A zero among them is followed by ones, which nothing exceeds. */
    private void text(UTF8String value) {
      long first = value.getPrefix();
      for (int at = 0; at < value.numBytes() && free > 0; at++) {
        long next = (first >>> (56 - 8 * at)) & 0xffL;
        write(next, 8);
        if (next == 0) write(-1L, 63);
      }
      write(0L, 8);
    }

    /** Appends the lowest `count` bits, as far as they fit. */
    private void write(long bits, int count) {
      long own = bits & (-1L >>> (64 - count));
      written |= count <= free ? own << (free - count) : own >>> (count - free);
      free = Math.max(0, free - count);
    }
  }
}
