package spark_dist.kernels;

import java.util.Arrays;

/**
 * Finds the leaves of small trees on few features without walking them, as QuickScorer does.
 *
 * <p>A tree's leaves are the bits of a mask, from the left. A split that sends a row right rules out
 * the leaves on its left, and the row's leaf is the first that no split rules out. What all splits
 * on one slot rule out depends only on the row's bin there, so it is tabulated.
 */
final class LeafMasks {
  private static final int MOST_SLOTS = 48;
  private static final int MOST_MASKS = 1 << 20;
  private static final int AT_ONCE = 6;

  private final long[] nodes;
  private final int[] arities;
  private final byte[] sides;
  /** Each slot's ascending thresholds, padded to one less than a power of two. */
  private final double[][] edges;
  /** By slot, bin and tree. Slot 0 rules nothing out. */
  private final long[][][] masks;
  private final int[] leafNumbers;

  /** Null if walking is quicker. The arguments are as in `Trees`, with the roots in tree order. */
  static LeafMasks of(long[] nodes, int[] roots, int[] arities, byte[] sides) {
    if (arities.length > MOST_SLOTS) return null;
    for (int tree = 0; tree < roots.length; tree++) {
      if (leavesUnder(nodes, roots[tree], 0) > 64) return null;
    }
    double[][] edges = new double[arities.length][];
    long bins = 0;
    for (int slot = 0; slot < arities.length; slot++) {
      edges[slot] = arities[slot] > 0 ? new double[0] : thresholdsOf(nodes, slot);
      bins += arities[slot] + edges[slot].length + 1;
    }
    boolean fits = bins * roots.length <= MOST_MASKS;
    return fits ? new LeafMasks(nodes, roots, arities, sides, edges) : null;
  }

  private LeafMasks(long[] nodes, int[] roots, int[] arities, byte[] sides, double[][] edges) {
    this.nodes = nodes;
    this.arities = arities;
    this.sides = sides;
    this.edges = edges;
    masks = new long[arities.length][][];
    for (int slot = 0; slot < masks.length; slot++) {
      masks[slot] = new long[arities[slot] + edges[slot].length + 1][roots.length];
      for (int bin = 0; bin < masks[slot].length; bin++) Arrays.fill(masks[slot][bin], -1L);
    }
    leafNumbers = new int[64 * roots.length];
    for (int tree = 0; tree < roots.length; tree++) tabulate(tree, roots[tree], 0);
    for (int slot = 0; slot < masks.length; slot++) {
      int count = edges[slot].length;
      edges[slot] = Arrays.copyOf(edges[slot], Math.max(0, 2 * Integer.highestOneBit(count) - 1));
      Arrays.fill(edges[slot], count, edges[slot].length, Double.MAX_VALUE);
    }
  }

  /** Sets the walk's `leaves` to each tree's leaf number. */
  void find(Trees.Walk walk) {
    long[] left = walk.masks;
    int[] bins = walk.bins, leaves = walk.leaves;
    for (int slot = 1; slot < masks.length; slot++) {
      int bin = walk.categories[slot] + rank(edges[slot], walk.numbers[slot]);
      bins[slot] = Math.min(bin, masks[slot].length - 1);
    }
    Arrays.fill(left, -1L);
    for (int slot = 1; slot < masks.length; slot += AT_ONCE) {
      keepCommon(left, mask(slot, bins), mask(slot + 1, bins), mask(slot + 2, bins),
          mask(slot + 3, bins), mask(slot + 4, bins), mask(slot + 5, bins));
    }
    for (int tree = 0; tree < leaves.length; tree++) {
      leaves[tree] = leafNumbers[64 * tree + Long.numberOfTrailingZeros(left[tree])];
    }
  }

  private long[] mask(int slot, int[] bins) {
    return slot < masks.length ? masks[slot][bins[slot]] : masks[0][0];
  }

  private static void keepCommon(
      long[] left, long[] a, long[] b, long[] c, long[] d, long[] e, long[] f) {
    for (int at = 0; at < left.length; at++) left[at] &= a[at] & b[at] & c[at] & d[at] & e[at] & f[at];
  }

  /** How many edges are below the value. Only NaN's stand-in is above the padding. */
  private static int rank(double[] edges, double value) {
    int below = 0;
    for (int step = edges.length + 1 >> 1; step > 0; step >>= 1) {
      below += step & (int) (Double.doubleToRawLongBits(edges[below + step - 1] - value) >> 63);
    }
    return below;
  }

  /** Enters the splits under a node, whose first leaf is `first`. Returns the leaf after its last. */
  private int tabulate(int tree, int node, int first) {
    int child = (int) nodes[node + 1], slot = slotOf(nodes, node);
    if (child == node) {
      leafNumbers[64 * tree + first] = (int) nodes[node];
      return first + 1;
    }
    int middle = tabulate(tree, child, first);
    long others = ~((1L << middle) - (1L << first));
    int last = arities[slot] > 0 ? -1
        : Arrays.binarySearch(edges[slot], Double.longBitsToDouble(nodes[node]));
    for (int bin = last + 1; bin < masks[slot].length; bin++) {
      if (arities[slot] == 0 || sides[(int) nodes[node] + bin] != 0) masks[slot][bin][tree] &= others;
    }
    return tabulate(tree, child + 2, middle);
  }

  /** It stops at a depth that only a tree of too many leaves has. */
  private static int leavesUnder(long[] nodes, int node, int depth) {
    int child = (int) nodes[node + 1];
    if (child == node || depth > 64) return 1;
    return leavesUnder(nodes, child, depth + 1) + leavesUnder(nodes, child + 2, depth + 1);
  }

  private static int slotOf(long[] nodes, int node) {
    return (int) (nodes[node + 1] >>> 32) & Integer.MAX_VALUE;
  }

  private static double[] thresholdsOf(long[] nodes, int slot) {
    double[] found = new double[nodes.length / 2];
    int count = 0, distinct = 0;
    for (int node = 0; slot > 0 && node < nodes.length; node += 2) {
      if (slotOf(nodes, node) == slot) found[count++] = Double.longBitsToDouble(nodes[node]);
    }
    Arrays.sort(found, 0, count);
    for (int at = 0; at < count; at++) {
      if (at == 0 || found[at] != found[distinct - 1]) found[distinct++] = found[at];
    }
    return Arrays.copyOf(found, distinct);
  }
}
