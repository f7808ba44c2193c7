package spark_dist.kernels;

import java.util.Arrays;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.expressions.GenericInternalRow;
import org.apache.spark.sql.catalyst.expressions.UnsafeArrayData;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.unsafe.Platform;

/** A vector, sparse or dense as Spark would store it. Its arrays may be longer than its `count`. */
public final class Vec implements Output {
  private static final Byte SPARSE = Byte.valueOf((byte) 0), DENSE = Byte.valueOf((byte) 1);

  public int size;
  /** How many values it stores. */
  public int count;
  public boolean isSparse;
  /** If it was read from an array, the last index at which a null became NaN. */
  private int nullAt = -1;
  public int[] indices = new int[16];
  public double[] values = new double[16];
  private double[] spare = new double[16];

  /** Becomes a column's vector, or its array of doubles. Null gives null. */
  public Vec read(Object given) {
    if (given == null) return null;
    if (given instanceof ArrayData) return readArray((ArrayData) given);
    InternalRow struct = (InternalRow) given;
    isSparse = struct.getByte(0) == 0;
    values = struct.getArray(3).toDoubleArray();
    count = values.length;
    size = isSparse ? struct.getInt(1) : count;
    if (isSparse) indices = struct.getArray(2).toIntArray();
    return this;
  }

  private Vec readArray(ArrayData array) {
    dense(array.numElements());
    nullAt = -1;
    for (int at = 0; at < size; at++) {
      boolean isNull = array.isNullAt(at);
      values[at] = isNull ? Double.NaN : array.getDouble(at);
      if (isNull) nullAt = at;
    }
    return this;
  }

  /** A column's vector, which may be null. An array may hold no null. */
  public static Vec whole(Vec x, int position) {
    if (x != null && x.nullAt >= 0) {
      throw new Invalid("holds a null at index " + x.nullAt, position);
    }
    return x;
  }

  public Object toSpark() {
    Object[] fields = {isSparse ? SPARSE : DENSE, null, null, null};
    if (isSparse) {
      fields[1] = Integer.valueOf(size);
      fields[2] = UnsafeArrayData.fromPrimitiveArray(indices, Platform.INT_ARRAY_OFFSET, count, 4);
    }
    fields[3] = array(values, count);
    return new GenericInternalRow(fields);
  }

  /** All its elements, in Catalyst's form. */
  Object toArray() {
    if (!isSparse) return array(values, count);
    double[] filled = new double[size];
    scatter(filled);
    return array(filled, size);
  }

  private static ArrayData array(double[] values, int count) {
    return UnsafeArrayData.fromPrimitiveArray(values, Platform.DOUBLE_ARRAY_OFFSET, count, 8);
  }

  /** The vector, which must have this size. */
  public static Vec ofWidth(Vec x, int width) {
    if (present(x).size != width) throw x.otherWidth(width);
    return x;
  }

  public static Vec present(Vec x) {
    Invalid.refuseNull(x);
    return x;
  }

  public Invalid otherWidth(int width) {
    return new Invalid("has " + size + " features, but the model has " + width, 0);
  }

  /** The position of the stored value number `at`. */
  public int index(int at) {
    return isSparse ? indices[at] : at;
  }

  public double get(int index) {
    int at = isSparse ? Arrays.binarySearch(indices, 0, count, index) : index;
    return at < 0 ? 0 : values[at];
  }

  /** Becomes dense, and returns its values, which the caller must all set. */
  public double[] dense(int width) {
    if (values.length < width) values = new double[width];
    isSparse = false;
    size = width;
    count = width;
    return values;
  }

  /** Becomes a sparse vector of zeros. */
  public Vec sparse(int width) {
    isSparse = true;
    size = width;
    count = 0;
    return this;
  }

  /** Stores one more value of a sparse vector. */
  public void add(int index, double value) {
    reserve(count + 1);
    indices[count] = index;
    values[count++] = value;
  }

  /** Makes room for so many values of a sparse vector. */
  public void reserve(int total) {
    if (indices.length < total) indices = Arrays.copyOf(indices, total + total / 2);
    if (values.length < total) values = Arrays.copyOf(values, total + total / 2);
  }

  /** Takes the other's form, and returns its own values, which the caller must all set. */
  public double[] like(Vec other) {
    if (!other.isSparse) return dense(other.size);
    sparse(other.size).reserve(other.count);
    count = other.count;
    System.arraycopy(other.indices, 0, indices, 0, count);
    return values;
  }

  /** Becomes a dense copy of the other, and returns its values. */
  public double[] fill(Vec other) {
    dense(other.size);
    if (other.isSparse) other.scatter(values);
    else System.arraycopy(other.values, 0, values, 0, size);
    return values;
  }

  /** As `Vector.compressed`, given the bytes that a sparse form costs more. It stores no zero. */
  public Vec compress(double overhead) {
    int nonZeros = count;
    if (!isSparse) {
      for (int at = 0; at < count; at++) nonZeros -= values[at] == 0 ? 1 : 0;
    }
    if (isSparse == (12.0 * nonZeros + overhead < 8.0 * size)) return this;
    if (isSparse) {
      double[] filled = spare.length < size ? new double[size] : spare;
      scatter(filled);
      spare = values;
      values = filled;
      dense(size);
      return this;
    }
    sparse(size).reserve(nonZeros);
    for (int at = 0; at < size; at++) {
      if (values[at] != 0) add(at, values[at]);
    }
    return this;
  }

  private void scatter(double[] target) {
    Arrays.fill(target, 0, size, 0.0);
    for (int at = 0; at < count; at++) target[indices[at]] = values[at];
  }
}
