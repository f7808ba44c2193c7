package spark_dist.kernels;

import java.util.Arrays;
import org.apache.spark.mllib.clustering.DistanceMeasure;
import org.apache.spark.mllib.clustering.DistanceMeasure$;
import org.apache.spark.mllib.clustering.VectorWithNorm;

/** `NearerChild`: the tree of bisecting k-means. */
public final class ClusterTree {
  private final double[] centers;
  private final int width;
  private final int[] children;
  private final int[] labels;
  /** The centers of a node's two children. A leaf has none, unless it is the root. */
  private final Centers[] pairs;
  private final DistanceMeasure measure;

  /** `centers` and `children` have a row for each node. Both children of a leaf are itself. */
  public ClusterTree(double[] centers, int[] children, int[] labels, boolean cosine) {
    this.centers = centers;
    width = centers.length / labels.length;
    this.children = children;
    this.labels = labels;
    measure = DistanceMeasure$.MODULE$.decodeFromString(cosine ? "cosine" : "euclidean");
    pairs = new Centers[labels.length];
    for (int node = 0; node < labels.length; node++) {
      if (node > 0 && children[2 * node] == node) continue;
      double[] both = new double[2 * width];
      System.arraycopy(centers, children[2 * node] * width, both, 0, width);
      System.arraycopy(centers, children[2 * node + 1] * width, both, width, width);
      pairs[node] = new Centers(both, 2, cosine);
    }
  }

  public double leaf(Vec x, Vec products) {
    int node = 0;
    do {
      int side = pairs[node].clearlyNearest(x, products);
      node = side >= 0 ? children[2 * node + side] : byMLlib(x, node);
    } while (children[2 * node] != node);
    return labels[node];
  }

  /** Rounding decides a tie, so only MLlib's own costs are sure to decide it as MLlib does. */
  private int byMLlib(Vec x, int node) {
    VectorWithNorm row = new VectorWithNorm(Centers.forMLlib(x));
    int first = children[2 * node], second = children[2 * node + 1];
    return measure.cost(center(second), row) < measure.cost(center(first), row) ? second : first;
  }

  private VectorWithNorm center(int node) {
    return new VectorWithNorm(Arrays.copyOfRange(centers, node * width, (node + 1) * width));
  }
}
