package spark_dist.kernels;

/** `NearerChild`: the tree of bisecting k-means. */
public final class ClusterTree {
  private final int[] children;
  private final int[] labels;
  /** The centers of a node's two children. A leaf has none, unless it is the root. */
  private final Centers[] pairs;

  /** `centers` and `children` have a row for each node. Both children of a leaf are itself. */
  public ClusterTree(double[] centers, int[] children, int[] labels, boolean cosine) {
    int width = centers.length / labels.length;
    this.children = children;
    this.labels = labels;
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
      node = children[2 * node + (int) pairs[node].nearest(x, products)];
    } while (children[2 * node] != node);
    return labels[node];
  }
}
