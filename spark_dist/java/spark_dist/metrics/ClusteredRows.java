package spark_dist.metrics;

import java.util.Arrays;
import java.util.Iterator;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.util.ArrayData;
import spark_dist.passes.BadValue;
import spark_dist.passes.Pass;

/**
 * Packs rows of a cluster, features and perhaps a weight into blocks for the silhouette's passes.
 *
 * <p>A block is doubles: the rows' width, and for each row of positive weight a header, its values,
 * and their indices if there are fewer than the width. For the cosine distance, rows get a norm of
 * 1. A record of a `BadValue` takes the place of the partition's remaining blocks.
 */
public final class ClusteredRows implements FlatMapFunction<Object, Object> {
  static final int CLUSTER = 0, WEIGHT = 1, SQUARED_NORM = 2, COUNT = 3, HEADER = 4;
  private static final int BLOCK = 1 << 13;

  final boolean readsArrays, cosine;

  public ClusteredRows(boolean readsArrays, boolean cosine) {
    this.readsArrays = readsArrays;
    this.cosine = cosine;
  }

  public Iterator<Object> call(Object rows) {
    return new Blocks(this, (Iterator<?>) rows);
  }

  static double[] blockOf(Object item) {
    return item instanceof byte[] ? Pass.summaryOf((byte[]) item) : (double[]) item;
  }

  /** Where the row after this one is. */
  static int after(double[] block, int row) {
    int count = (int) block[row + COUNT];
    return row + HEADER + (count < block[0] ? 2 * count : count);
  }

  /** The width of all rows so far, which is 0 before the first. */
  static int sameWidth(int width, int other) {
    if (width == 0 || width == other) return other;
    throw new BadValue(Fields.PREDICTED, "rows of different lengths: " + width + " and " + other);
  }

  private static final class Blocks implements Iterator<Object> {
    private final ClusteredRows options;
    private final Iterator<?> rows;
    private double[] block = new double[2 * BLOCK];
    private int width;
    private boolean hasFailed;

    Blocks(ClusteredRows options, Iterator<?> rows) {
      this.options = options;
      this.rows = rows;
    }

    public boolean hasNext() {
      return !hasFailed && rows.hasNext();
    }

    public Object next() {
      int end = 1;
      try {
        while (end < BLOCK && rows.hasNext()) end = add((InternalRow) rows.next(), end);
      } catch (BadValue bad) {
        hasFailed = true;
        return Pass.recordOf(bad);
      }
      return Arrays.copyOf(block, end);
    }

    public void remove() {
      throw new UnsupportedOperationException();
    }

    private int add(InternalRow row, int at) {
      if (row.isNullAt(Fields.PREDICTED)) throw new BadValue(Fields.PREDICTED, "a null");
      InternalRow vector = options.readsArrays ? null : Fields.vector(row);
      ArrayData values = vector == null ? row.getArray(Fields.PREDICTED) : vector.getArray(3);
      int count = values.numElements();
      width = sameWidth(width, vector == null ? count : Fields.size(vector));
      if (width <= 0) throw new BadValue(Fields.PREDICTED, "a row of no features");
      if (block.length < BLOCK + HEADER + 2 * count) {
        block = Arrays.copyOf(block, BLOCK + HEADER + 2 * count);
      }
      block[0] = width;
      block[at + CLUSTER] = finite(Fields.label(row), Fields.LABEL) + 0.0;
      block[at + WEIGHT] = Fields.weight(row);
      block[at + COUNT] = count;
      double squares = copyValues(values, at + HEADER);
      if (count != width) copyIndices(vector.getArray(2), count, at + HEADER + count);
      if (block[at + WEIGHT] == 0) return at;
      if (options.cosine) {
        if (squares == 0) {
          throw new BadValue(Fields.PREDICTED, "a row of zeros, which has no cosine distance");
        }
        double scale = 1 / Math.sqrt(squares);
        for (int i = 0; i < count; i++) block[at + HEADER + i] *= scale;
      }
      block[at + SQUARED_NORM] = options.cosine ? 1 : squares;
      return after(block, at);
    }

    /** Returns the sum of their squares. */
    private double copyValues(ArrayData values, int to) {
      double squares = 0;
      for (int i = 0, count = values.numElements(); i < count; i++) {
        if (options.readsArrays && values.isNullAt(i)) {
          throw new BadValue(Fields.PREDICTED, "a null");
        }
        double value = finite(values.getDouble(i), Fields.PREDICTED);
        block[to + i] = value;
        squares += value * value;
      }
      return squares;
    }

    private void copyIndices(ArrayData indices, int count, int to) {
      for (int i = 0, last = -1; i < count; i++) {
        int index = indices.getInt(i);
        if (index <= last || index >= width) {
          throw new BadValue(Fields.PREDICTED, "a sparse vector whose indices are out of order");
        }
        block[to + i] = index;
        last = index;
      }
    }

    private static double finite(double value, int column) {
      if (Double.isInfinite(value)) throw new BadValue(column, "infinity");
      return Fields.notNaN(value, column);
    }
  }
}
