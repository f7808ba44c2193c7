package spark_dist.metrics;

import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.util.ArrayData;
import spark_dist.passes.BadValue;

/**
 * Reads and checks a scored row: its label, what was predicted, and its weight if it has one.
 *
 * <p>A vector is stored as (type, size, indices, values), where type 0 is sparse.
 */
final class Fields {
  static final int LABEL = 0, PREDICTED = 1, WEIGHT = 2;

  private Fields() {}

  static double number(InternalRow row, int column) {
    if (row.isNullAt(column)) throw new BadValue(column, "a null");
    return row.getDouble(column);
  }

  static double notNaN(double value, int column) {
    if (value != value) throw new BadValue(column, "NaN");
    return value;
  }

  static double label(InternalRow row) {
    return notNaN(number(row, LABEL), LABEL);
  }

  static double predicted(InternalRow row) {
    return notNaN(number(row, PREDICTED), PREDICTED);
  }

  static double weight(InternalRow row) {
    if (row.numFields() == WEIGHT) return 1;
    double weight = number(row, WEIGHT);
    if (weight >= 0 && weight <= Double.MAX_VALUE) return weight;
    throw new BadValue(WEIGHT, "a negative or non-finite value");
  }

  static InternalRow vector(InternalRow row) {
    if (row.isNullAt(PREDICTED)) throw new BadValue(PREDICTED, "a null");
    return row.getStruct(PREDICTED, 4);
  }

  static int size(InternalRow vector) {
    return vector.getByte(0) == 0 ? vector.getInt(1) : vector.getArray(3).numElements();
  }

  static double element(InternalRow vector, int index) {
    ArrayData values = vector.getArray(3);
    if (vector.getByte(0) != 0) return values.getDouble(index);
    ArrayData indices = vector.getArray(2);
    for (int i = 0; i < indices.numElements(); i++) {
      if (indices.getInt(i) == index) return values.getDouble(i);
    }
    return 0;
  }
}
