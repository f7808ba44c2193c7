package spark_dist.kernels;

import java.util.Arrays;

/**
 * Decision trees as the tables that algorithms/trees/java_tables.py describes.
 *
 * <p>A row descends all the trees in step and without a branch, so that the processor overlaps
 * their loads and mispredicts nothing.
 */
public final class Trees {
  /** One thread's row: each slot's number and category, and each tree's current node. */
  public static final class Walk {
    double[] numbers;
    int[] categories;
    int[] nodes;
    boolean isClear;
  }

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
  }

  public double sum(Vec x, Walk walk) {
    int[] reached = descend(x, walk);
    double total = 0;
    for (int tree = 0; tree < places.length; tree++) total += values[leaf(reached, tree)];
    return total;
  }

  public Vec sums(Vec x, Walk walk, Vec out) {
    int[] reached = descend(x, walk);
    double[] totals = out.dense(outputs);
    if (outputs == 2) {
      double first = 0, second = 0;
      for (int tree = 0; tree < places.length; tree++) {
        int start = 2 * leaf(reached, tree);
        first += values[start];
        second += values[start + 1];
      }
      totals[0] = first;
      totals[1] = second;
      return out;
    }
    Arrays.fill(totals, 0, outputs, 0.0);
    for (int tree = 0; tree < places.length; tree++) {
      int start = outputs * leaf(reached, tree);
      for (int at = 0; at < outputs; at++) totals[at] += values[start + at];
    }
    return out;
  }

  public Vec list(Vec x, Walk walk, Vec out) {
    int[] reached = descend(x, walk);
    double[] listed = out.dense(places.length);
    for (int tree = 0; tree < places.length; tree++) listed[tree] = values[leaf(reached, tree)];
    return out;
  }

  private int leaf(int[] reached, int tree) {
    return (int) nodes[reached[places[tree]]];
  }

  private int[] descend(Vec x, Walk walk) {
    load(x, walk);
    System.arraycopy(roots, 0, walk.nodes, 0, roots.length);
    for (int depth = 0; depth < active.length; depth++) {
      if (sides.length > 1) stepWithCategories(walk.nodes, active[depth], walk);
      else step(walk.nodes, active[depth], walk.numbers);
    }
    if (x.isSparse) store(x, walk, false);
    return walk.nodes;
  }

  private void step(int[] current, int count, double[] numbers) {
    long[] nodes = this.nodes;
    for (int tree = 0; tree < count; tree++) {
      int node = current[tree];
      long link = nodes[node + 1];
      double room = Double.longBitsToDouble(nodes[node]) - numbers[(int) (link >>> 32)];
      current[tree] = (int) link + 2 * (int) (Double.doubleToRawLongBits(room) >>> 63);
    }
  }

  private void stepWithCategories(int[] current, int count, Walk walk) {
    long[] nodes = this.nodes;
    byte[] sides = this.sides;
    double[] numbers = walk.numbers;
    int[] categories = walk.categories;
    for (int tree = 0; tree < count; tree++) {
      int node = current[tree];
      long test = nodes[node], link = nodes[node + 1];
      int slot = (int) (link >>> 32) & Integer.MAX_VALUE;
      double room = Double.longBitsToDouble(test) - numbers[slot];
      int side = sides[(int) (test & link >> 63) + categories[slot]];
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
