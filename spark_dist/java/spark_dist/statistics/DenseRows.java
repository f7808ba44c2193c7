package spark_dist.statistics;

import java.util.Arrays;

/** The rows themselves, end to end. It stops before they exceed `mostValues`. */
public final class DenseRows extends VectorPass {
  private double[] table;
  private int end;

  public DenseRows(int mostValues) {
    super(1, mostValues);
  }

  void start() {
    table = new double[HEADER];
    end = HEADER;
  }

  boolean hasRoom() {
    return (rows + 1) * width <= mostValues;
  }

  void add(int[] features, double[] values, int count) {
    if (end + width > table.length) table = Arrays.copyOf(table, 2 * end + width);
    for (int i = 0; i < count; i++) table[end + features[i]] = values[i];
    end += width;
  }

  void merge(double[] summary) {
    throw new UnsupportedOperationException("merging would not make them smaller");
  }

  double[] finish() {
    return Arrays.copyOf(table, end);
  }
}
