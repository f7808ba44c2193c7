package spark_dist.metrics;

import java.util.HashMap;
import java.util.Iterator;
import spark_dist.passes.Pass;

/**
 * The silhouette's first pass, over `ClusteredRows`' blocks or over the records of such passes.
 *
 * <p>Its summary is the width and the number of clusters. If their product is within `mostValues`,
 * each cluster follows: its label, its weight, and its weighted sums of squared norms and of rows.
 */
public final class ClusterSums extends Pass {
  /** A cluster's first numbers are in the places of a row's. */
  static final int HEADER = 3;

  private final int mostValues;

  public ClusterSums(int mostValues) {
    this.mostValues = mostValues;
  }

  protected double[] summarize(Iterator<?> items) {
    HashMap<Object, Object> clusters = new HashMap<Object, Object>();
    int width = 0;
    while (items.hasNext()) {
      Object item = items.next();
      double[] numbers = ClusteredRows.blockOf(item);
      width = ClusteredRows.sameWidth(width, (int) numbers[0]);
      boolean isSummary = item instanceof byte[];
      if (isSummary && numbers[1] * width > mostValues) return numbers;
      for (int at = isSummary ? 2 : 1; at < numbers.length; ) {
        Double label = Double.valueOf(numbers[at + ClusteredRows.CLUSTER]);
        double[] sums = (double[]) clusters.get(label);
        if (sums == null) {
          double count = clusters.size() + 1;
          if (count * width > mostValues) return new double[] {width, count};
          sums = new double[HEADER + width];
          sums[ClusteredRows.CLUSTER] = label.doubleValue();
          clusters.put(label, sums);
        }
        at = isSummary ? addSums(sums, numbers, at) : addRow(sums, numbers, at);
      }
    }
    double[] summary = new double[2 + clusters.size() * (HEADER + width)];
    summary[0] = width;
    summary[1] = clusters.size();
    int at = 2;
    for (Iterator<?> all = clusters.values().iterator(); all.hasNext(); at += HEADER + width) {
      System.arraycopy(all.next(), 0, summary, at, HEADER + width);
    }
    return summary;
  }

  private static int addSums(double[] sums, double[] summary, int at) {
    for (int i = 1; i < sums.length; i++) sums[i] += summary[at + i];
    return at + sums.length;
  }

  private static int addRow(double[] sums, double[] block, int row) {
    double weight = block[row + ClusteredRows.WEIGHT];
    sums[ClusteredRows.WEIGHT] += weight;
    sums[ClusteredRows.SQUARED_NORM] += weight * block[row + ClusteredRows.SQUARED_NORM];
    int count = (int) block[row + ClusteredRows.COUNT], values = row + ClusteredRows.HEADER;
    boolean isSparse = count < block[0];
    for (int i = 0; i < count; i++) {
      sums[HEADER + (isSparse ? (int) block[values + count + i] : i)] += weight * block[values + i];
    }
    return ClusteredRows.after(block, row);
  }
}
