package spark_dist.statistics;

import java.util.Iterator;
import org.apache.spark.sql.catalyst.InternalRow;
import spark_dist.passes.Pass;

/**
 * Four numbers for each column of doubles: the count and the sum of the values that are not null,
 * NaN or `missing`, the largest index, and how many rows hold something else than an index.
 */
public final class ColumnSums extends Pass {
  private final int columns;
  private final double missing;

  public ColumnSums(int columns, double missing) {
    this.columns = columns;
    this.missing = missing;
  }

  protected double[] summarize(Iterator<?> rows) {
    double[] sums = new double[4 * columns];
    while (rows.hasNext()) add((InternalRow) rows.next(), sums);
    return sums;
  }

  private void add(InternalRow row, double[] sums) {
    for (int column = 0, at = 0; column < columns; column++, at += 4) {
      double value = row.isNullAt(column) ? Double.NaN : row.getDouble(column);
      if (value == value && value != missing) {
        sums[at]++;
        sums[at + 1] += value;
      }
      if (value < 0 || value != (int) value) sums[at + 3]++;
      else if (value > sums[at + 2]) sums[at + 2] = value;
    }
  }
}
