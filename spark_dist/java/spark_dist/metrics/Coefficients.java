package spark_dist.metrics;

import java.nio.DoubleBuffer;
import java.util.Arrays;
import java.util.Iterator;
import org.apache.spark.broadcast.Broadcast;
import spark_dist.passes.BadValue;
import spark_dist.passes.Pass;

/**
 * The silhouette's second pass: the weighted sum of the coefficients of `ClusteredRows`' blocks.
 *
 * <p>`table` has a column for each cluster. Its rows are the labels, which ascend, the weights, the
 * mean squared norms, and the mean of each feature.
 */
public final class Coefficients extends Pass {
  private final Broadcast<?> table;
  private final int k;
  private final boolean cosine;

  public Coefficients(Broadcast<?> table, int k, boolean cosine) {
    this.table = table;
    this.k = k;
    this.cosine = cosine;
  }

  protected double[] summarize(Iterator<?> blocks) {
    // The JIT compiler vectorizes only loops in which all arrays have the same index.
    DoubleBuffer numbers = littleEndian((byte[]) table.value()).asDoubleBuffer();
    double[][] clusters = new double[numbers.remaining() / k][k];
    for (int i = 0; i < clusters.length; i++) numbers.get(clusters[i]);
    double[] products = new double[k];
    double total = 0;
    while (blocks.hasNext()) {
      double[] block = ClusteredRows.blockOf(blocks.next());
      for (int row = 1; row < block.length; row = ClusteredRows.after(block, row)) {
        multiply(block, row, clusters, products);
        total += block[row + ClusteredRows.WEIGHT] * coefficient(block, row, clusters, products);
      }
    }
    return new double[] {total};
  }

  /** The row's product with each cluster's mean. */
  private static void multiply(double[] block, int row, double[][] clusters, double[] products) {
    Arrays.fill(products, 0.0);
    int count = (int) block[row + ClusteredRows.COUNT], values = row + ClusteredRows.HEADER;
    boolean isSparse = count < block[0];
    for (int i = 0; i < count; i++) {
      double value = block[values + i];
      int feature = isSparse ? (int) block[values + count + i] : i;
      double[] means = clusters[ClusterSums.HEADER + feature];
      for (int c = 0; c < products.length; c++) products[c] += value * means[c];
    }
  }

  private double coefficient(double[] block, int row, double[][] clusters, double[] products) {
    double label = block[row + ClusteredRows.CLUSTER], weight = block[row + ClusteredRows.WEIGHT];
    int member = Arrays.binarySearch(clusters[ClusteredRows.CLUSTER], label);
    if (member < 0) throw new BadValue(Fields.LABEL, "other clusters each time it is computed");
    double clusterWeight = clusters[ClusteredRows.WEIGHT][member];
    if (clusterWeight == weight) return 0;
    double[] squares = clusters[ClusteredRows.SQUARED_NORM];
    double squaredNorm = block[row + ClusteredRows.SQUARED_NORM];
    double own = 0, nearest = Double.POSITIVE_INFINITY;
    for (int c = 0; c < k; c++) {
      double distance = cosine ? 1 - products[c] : squaredNorm + squares[c] - 2 * products[c];
      if (c == member) own = distance * clusterWeight / (clusterWeight - weight);
      else nearest = Math.min(nearest, distance);
    }
    return own == nearest ? 0 : (nearest - own) / Math.max(own, nearest);
  }
}
