package spark_dist.kernels;

import java.util.Arrays;
import org.apache.spark.unsafe.Platform;

/**
 * Decision trees as the tables that algorithms/trees/java_tables.py describes.
 *
 * <p>A row descends all the trees in step and without a branch, so that the processor overlaps
 * their loads and mispredicts nothing. The steps check no bounds: the tables hold no index that
 * leaves them.
 */
public final class Trees {
  /** One thread's row: each slot's number and category, and each tree's current node. */
  public static final class Walk {
    double[] numbers;
    int[] categories;
    int[] nodes;
    /** Which root each of the `nodes` is under, and where those that have left them ended. */
    int[] trees;
    int[] ends;
    /** The result: each tree's leaf number. */
    int[] leaves;
    /** For `LeafMasks`. */
    int[] bins;
    long[] masks;
    boolean isClear;
  }

  private static final long LONGS = Platform.LONG_ARRAY_OFFSET, INTS = Platform.INT_ARRAY_OFFSET;
  private static final long DOUBLES = Platform.DOUBLE_ARRAY_OFFSET;
  private static final long BYTES = Platform.BYTE_ARRAY_OFFSET;
  // Below this depth most walks go on, so looking for those that have ended does not pay.
  private static final int SHALLOW = 6;

  private final long[] nodes;
  private final int[] roots;
  private final int[] places;
  private final int[] active;
  private final int[] firstSlots;
  private final int[] arities;
  private final double[] forNaN;
  private final double[] forZero;
  private final byte[] sides;
  private final double[] values;
  private final int outputs;
  private final LeafMasks masks;

  public Trees(
      long[] nodes, int[] roots, int[] places, int[] active, int[] firstSlots, int[] arities,
      double[] forNaN, double[] forZero, byte[] sides, double[] values, int outputs) {
    this.nodes = nodes;
    this.roots = roots;
    this.places = places;
    this.active = active;
    this.firstSlots = firstSlots;
    this.arities = arities;
    this.forNaN = forNaN;
    this.forZero = forZero;
    this.sides = sides;
    this.values = values;
    this.outputs = outputs;
    int[] inOrder = new int[roots.length];
    for (int tree = 0; tree < roots.length; tree++) inOrder[tree] = roots[places[tree]];
    masks = LeafMasks.of(nodes, inOrder, arities, sides);
  }

  public double sum(Vec x, Walk walk) {
    int[] reached = leavesOf(x, walk);
    double total = 0;
    for (int tree = 0; tree < places.length; tree++) total += values[reached[tree]];
    return total;
  }

  public Vec sums(Vec x, Walk walk, Vec out) {
    int[] reached = leavesOf(x, walk);
    double[] totals = out.dense(outputs);
    if (outputs == 2) {
      double first = 0, second = 0;
      for (int tree = 0; tree < places.length; tree++) {
        int start = 2 * reached[tree];
        first += values[start];
        second += values[start + 1];
      }
      totals[0] = first;
      totals[1] = second;
      return out;
    }
    Arrays.fill(totals, 0, outputs, 0.0);
    for (int tree = 0; tree < places.length; tree++) {
      int start = outputs * reached[tree];
      for (int at = 0; at < outputs; at++) totals[at] += values[start + at];
    }
    return out;
  }

  public Vec list(Vec x, Walk walk, Vec out) {
    int[] reached = leavesOf(x, walk);
    double[] listed = out.dense(places.length);
    for (int tree = 0; tree < places.length; tree++) listed[tree] = values[reached[tree]];
    return out;
  }

  private int[] leavesOf(Vec x, Walk walk) {
    load(x, walk);
    if (masks == null) descend(walk);
    else masks.find(walk);
    if (x.isSparse) store(x, walk, false);
    return walk.leaves;
  }

  private void descend(Walk walk) {
    System.arraycopy(roots, 0, walk.nodes, 0, roots.length);
    int depth = 0;
    int[] reached = walk.nodes;
    for (; depth < Math.min(active.length, SHALLOW); depth++) step(active[depth], walk);
    if (depth < active.length) {
      for (int tree = 0; tree < roots.length; tree++) walk.trees[tree] = tree;
      for (int count = roots.length; (count = withoutLeaves(count, walk)) > 0; ) {
        step(count, walk);
        step(count, walk);
      }
      reached = walk.ends;
    }
    for (int tree = 0; tree < roots.length; tree++) {
      walk.leaves[tree] = (int) nodes[reached[places[tree]]];
    }
  }

  /** Moves the walks that go on to the front, and returns their number. */
  private int withoutLeaves(int count, Walk walk) {
    long[] nodes = this.nodes;
    int[] current = walk.nodes, trees = walk.trees, ends = walk.ends;
    long left = 0;
    for (int at = 0; at < count; at++) {
      int node = current[at], tree = trees[at];
      Platform.putInt(ends, INTS + 4L * tree, node);
      Platform.putInt(current, INTS + 4 * left, node);
      Platform.putInt(trees, INTS + 4 * left, tree);
      int moves = node - (int) Platform.getLong(nodes, LONGS + 8 + 8L * node);
      left += (moves | -moves) >>> 31;
    }
    return (int) left;
  }

  private void step(int count, Walk walk) {
    if (sides.length > 1) stepWithCategories(nodes, sides, walk, count);
    else stepByNumbers(nodes, walk.nodes, walk.numbers, count);
  }

  private static void stepByNumbers(long[] nodes, int[] current, double[] numbers, int count) {
    if (nodes == null || numbers == null) return; // lets the JIT compiler see plain arrays
    for (int tree = 0; tree < count; tree++) {
      long node = LONGS + 8L * current[tree], link = Platform.getLong(nodes, node + 8);
      double test = Double.longBitsToDouble(Platform.getLong(nodes, node));
      double room = test - Platform.getDouble(numbers, DOUBLES + 8 * (link >>> 32));
      current[tree] = (int) link + 2 * (int) (Double.doubleToRawLongBits(room) >>> 63);
    }
  }

  private static void stepWithCategories(long[] nodes, byte[] sides, Walk walk, int count) {
    int[] current = walk.nodes, categories = walk.categories;
    double[] numbers = walk.numbers;
    if (nodes == null || sides == null || numbers == null || categories == null) return;
    for (int tree = 0; tree < count; tree++) {
      long node = LONGS + 8L * current[tree];
      long test = Platform.getLong(nodes, node), link = Platform.getLong(nodes, node + 8);
      long slot = link << 1 >>> 33;
      double room = Double.longBitsToDouble(test) - Platform.getDouble(numbers, DOUBLES + 8 * slot);
      int place = (int) (test & link >> 63) + Platform.getInt(categories, INTS + 4 * slot);
      int side = Platform.getByte(sides, BYTES + place);
      current[tree] = (int) link + 2 * (side | (int) (Double.doubleToRawLongBits(room) >>> 63));
    }
  }

  /** A sparse row costs only its own values, since it leaves the slots as for zeros. */
  private void load(Vec x, Walk walk) {
    int needed = firstSlots.length - 1;
    if (x.size < needed) {
      throw new Invalid("has " + x.size + " features, but the trees read " + needed, 0);
    }
    if (walk.nodes == null) {
      walk.numbers = new double[arities.length];
      walk.categories = new int[arities.length];
      walk.nodes = new int[roots.length];
      walk.trees = new int[roots.length];
      walk.ends = new int[roots.length];
      walk.leaves = new int[roots.length];
      walk.bins = new int[arities.length];
      walk.masks = new long[roots.length];
    }
    if (x.isSparse && !walk.isClear) {
      System.arraycopy(forZero, 0, walk.numbers, 0, forZero.length);
      Arrays.fill(walk.categories, 0);
    }
    walk.isClear = x.isSparse;
    store(x, walk, true);
  }

  /** An infinity becomes the largest number, and so differs from NaN's stand-in. */
  private double comparable(double value, int slot) {
    if (forZero[slot] != 0 && value == 0) return forZero[slot];
    if (Math.abs(value) <= Double.MAX_VALUE) return value;
    return value != value ? forNaN[slot] : Math.copySign(Double.MAX_VALUE, value);
  }

  private void store(Vec x, Walk walk, boolean isSet) {
    for (int at = 0; at < x.count; at++) {
      int feature = x.index(at);
      if (feature >= firstSlots.length - 1) return;
      double value = isSet ? x.values[at] : 0;
      for (int slot = firstSlots[feature]; slot < firstSlots[feature + 1]; slot++) {
        int arity = arities[slot], whole = (int) value;
        if (arity == 0) walk.numbers[slot] = comparable(value, slot);
        else walk.categories[slot] = whole == value && whole >= 0 ? Math.min(whole, arity) : arity;
      }
    }
  }
}
