package spark_dist.statistics;

import java.util.Iterator;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.util.ArrayData;
import spark_dist.passes.BadValue;
import spark_dist.passes.Pass;

/**
 * A pass over a column of vectors, or over the records of such passes, which it merges.
 *
 * <p>Its summary is the width, the number of rows, and at most `depth` numbers for each feature.
 * If those could exceed `mostValues`, it stops at the first row, and gives the width and 0.
 */
public abstract class VectorPass extends Pass {
  static final int WIDTH = 0, ROWS = 1, HEADER = 2;

  private final int depth;
  final int mostValues;
  int width;
  double rows;
  /** The row that is being added. */
  transient InternalRow row;

  VectorPass(int depth, int mostValues) {
    this.depth = depth;
    this.mostValues = mostValues;
  }

  abstract void start();

  /** Whether another row may be added. If not, it stops in the same way. */
  boolean hasRoom() {
    return true;
  }

  /** Adds the values that a row stores. */
  abstract void add(int[] features, double[] values, int count);

  /** Adds a summary, whose rows are not yet counted in `rows`. */
  abstract void merge(double[] summary);

  /** The summary, with room for its header. */
  abstract double[] finish();

  protected double[] summarize(Iterator<?> items) {
    int[] features = null;
    double[] values = null;
    for (rows = 0; items.hasNext(); ) {
      Object item = items.next();
      if (item instanceof byte[]) {
        double[] summary = summaryOf((byte[]) item);
        if (!takes((int) summary[WIDTH]) || summary[ROWS] == 0) return new double[] {width, 0};
        merge(summary);
        rows += summary[ROWS];
        continue;
      }
      row = (InternalRow) item;
      if (row.isNullAt(0)) throw new BadValue(0, "a null");
      InternalRow vector = row.getStruct(0, 4); // type, size, indices and values
      ArrayData indices = vector.getByte(0) == 0 ? vector.getArray(2) : null;
      ArrayData stored = vector.getArray(3);
      int count = stored.numElements();
      if (!takes(indices == null ? count : vector.getInt(1))) return new double[] {width, 0};
      if (values == null || values.length < count) {
        features = new int[2 * count];
        values = new double[2 * count];
      }
      read(indices, stored, features, values);
      add(features, values, count);
      rows++;
    }
    double[] summary = finish();
    summary[WIDTH] = width;
    summary[ROWS] = rows;
    return summary;
  }

  private boolean takes(int size) {
    if (rows > 0) {
      if (size != width) throw new BadValue(0, "vectors of different lengths");
      return hasRoom();
    }
    if (size <= 0) throw new BadValue(0, "a vector of no features");
    width = size;
    if ((long) width * depth > mostValues) return false;
    start();
    return true;
  }

  private void read(ArrayData indices, ArrayData stored, int[] features, double[] values) {
    int count = stored.numElements(), last = -1;
    boolean isValid = indices == null || indices.numElements() == count;
    for (int i = 0; isValid && i < count; i++) {
      features[i] = indices == null ? i : indices.getInt(i);
      values[i] = stored.getDouble(i);
      isValid = features[i] > last;
      last = features[i];
    }
    if (!isValid || last >= width) throw new BadValue(0, "a sparse vector with wrong indices");
  }
}
