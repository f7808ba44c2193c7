package spark_dist.kernels;

import java.util.Arrays;

/** `AnomalyScore`, from the table of nodes of `Forest` in algorithms/isolation/forest.py. */
public final class Isolation {
  private final int width;
  private final int height;
  private final int[] roots;
  private final int[] next;
  private final int[] features;
  private final int[] columns;
  private final int[] slots;
  private final double[] thresholds;
  private final double[] lengths;

  /** One thread's place in each tree, and the values that the trees read of a sparse row. */
  public static final class Walk {
    int[] nodes;
    double[] used;

    public Walk() {}
  }

  public Isolation(int width, int height, int[] roots, int[] next, int[] features, int[] columns,
      int[] slots, double[] thresholds, double[] lengths) {
    this.width = width;
    this.height = height;
    this.roots = roots;
    this.next = next;
    this.features = features;
    this.columns = columns;
    this.slots = slots;
    this.thresholds = thresholds;
    this.lengths = lengths;
  }

  /** If the row `isAssembled`, the step's further inputs are the columns of its features. */
  public double score(Vec x, boolean isAssembled, Walk walk) {
    double[] values = Vec.ofWidth(x, width).values;
    for (int at = 0; at < x.count; at++) {
      if (!(Math.abs(values[at]) <= Double.MAX_VALUE)) throw refusal(x, at, isAssembled);
    }
    if (walk.nodes == null) {
      walk.nodes = new int[roots.length];
      walk.used = new double[columns.length];
    }
    if (!x.isSparse) return walked(values, features, walk.nodes);
    Arrays.fill(walk.used, 0.0);
    for (int at = 0; at < x.count; at++) {
      int slot = Arrays.binarySearch(columns, x.indices[at]);
      if (slot >= 0) walk.used[slot] = values[at];
    }
    return walked(walk.used, slots, walk.nodes);
  }

  /** Walks all the trees in step and without branches, so that the processor overlaps them. */
  private double walked(double[] values, int[] places, int[] nodes) {
    System.arraycopy(roots, 0, nodes, 0, nodes.length);
    for (int depth = 0; depth < height; depth++) {
      for (int tree = 0; tree < nodes.length; tree++) {
        int node = nodes[tree];
        long room = Double.doubleToRawLongBits(thresholds[node] - values[places[node]]);
        nodes[tree] = next[node] + (int) (room >>> 63);
      }
    }
    double total = 0;
    for (int tree = 0; tree < nodes.length; tree++) total += lengths[nodes[tree]];
    return Math.pow(2, -total);
  }

  private static Invalid refusal(Vec x, int at, boolean isAssembled) {
    String words = "holds " + x.values[at] + "; features must be finite";
    if (isAssembled) return new Invalid(words, 1 + x.index(at));
    return new Invalid("(at index " + x.index(at) + ") " + words, 0);
  }
}
