package spark_dist.blocks;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Iterator;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.types.ArrayType;
import org.apache.spark.sql.types.DataType;
import org.apache.spark.sql.types.DataTypes;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.Platform;

/** Turns a piece of one table of numbers into rows. sharded_results.py defines its plain blocks. */
public final class ShardUnpacker implements FlatMapFunction<Object, Object> {
  private final byte[] prefix;
  private final StructType schema;

  /** The pieces of other tables have another `prefix`. */
  public ShardUnpacker(byte[] prefix, StructType schema) {
    this.prefix = prefix;
    this.schema = schema;
  }

  public Iterator<Object> call(Object given) {
    byte[] piece = (byte[]) given;
    ArrayList<Object> rows = new ArrayList<Object>();
    if (!java.util.Arrays.equals(prefix, java.util.Arrays.copyOf(piece, prefix.length))) {
      return rows.iterator();
    }
    ByteBuffer header = ByteBuffer.wrap(piece).order(ByteOrder.LITTLE_ENDIAN);
    int height = header.getInt(prefix.length), columns = schema.fields().length;
    Object[][] values = new Object[height][columns];
    long at = (long) Platform.BYTE_ARRAY_OFFSET + prefix.length + 4 * (1 + columns);
    for (int column = 0; column < columns; column++) {
      int width = header.getInt(prefix.length + 4 * (1 + column));
      DataType type = schema.fields()[column].dataType();
      boolean isArray = type instanceof ArrayType;
      int size = (isArray ? ((ArrayType) type).elementType() : type).defaultSize();
      long end = at + (long) height * width * size;
      long last = (long) Platform.BYTE_ARRAY_OFFSET + piece.length;
      if (end > last || (column == columns - 1 && end < last)) {
        throw new IllegalStateException("a rank's rows are not of the type " + schema.sql());
      }
      for (int row = 0; row < height; row++, at += (long) width * size) {
        values[row][column] = isArray
            ? UnsafeArrayData.fromPrimitiveArray(piece, (int) at, width, size)
            : number(piece, at, type);
      }
    }
    for (int row = 0; row < height; row++) rows.add(new GenericInternalRow(values[row]));
    return rows.iterator();
  }

  private static Object number(byte[] piece, long at, DataType type) {
    if (type.equals(DataTypes.IntegerType)) return Integer.valueOf(Platform.getInt(piece, at));
    if (type.equals(DataTypes.LongType)) return Long.valueOf(Platform.getLong(piece, at));
    if (type.equals(DataTypes.FloatType)) return Float.valueOf(Platform.getFloat(piece, at));
    return Double.valueOf(Platform.getDouble(piece, at));
  }
}
