package spark_dist.kernels;

import spark_dist.scoring.Program;

/**
 * How XGBoost or LightGBM reads a row before `Trees` walks it, and adds its leaves afterwards.
 *
 * <p>algorithms/boosters/compiled/tables.py describes the arguments.
 */
public final class Booster {
  /** LightGBM reads anything up to this as 0. */
  private static final double TINY = (double) 1e-35f;
  /** Stands for a float's infinity, so that a threshold can lie on either side of it. */
  private static final double INFINITE = 1e300;

  private final int[] categories;
  private final int[] classes;
  private final double[] intercepts;
  private final boolean inFloats;
  private final double missing;

  public Booster(
      int[] categories, int[] classes, double[] intercepts, boolean inFloats, double missing) {
    this.categories = categories;
    this.classes = classes;
    this.intercepts = intercepts;
    this.inFloats = inFloats;
    this.missing = missing;
  }

  public Vec read(Vec x, Vec out) {
    double[] given = x.values, values = out.like(x);
    for (int at = 0; at < x.count; at++) {
      double value = inFloats ? asFloat(given[at]) : asDouble(given[at]);
      int feature = x.index(at), count = feature < categories.length ? categories[feature] : 0;
      values[at] = count == 0 ? value : side(value, count);
    }
    return out;
  }

  /** The only margin, from each tree's leaf. */
  public double margin(Vec leaves, double base) {
    double[] values = leaves.values;
    if (!inFloats) {
      for (int tree = 0; tree < classes.length; tree++) base += values[tree];
      return base;
    }
    float total = (float) base;
    for (int tree = 0; tree < classes.length; tree++) total += (float) values[tree];
    return (double) total;
  }

  public Vec margins(Vec leaves, Vec out) {
    double[] totals = out.dense(intercepts.length);
    if (intercepts.length == 1) {
      totals[0] = margin(leaves, intercepts[0]);
      return out;
    }
    System.arraycopy(intercepts, 0, totals, 0, intercepts.length);
    for (int tree = 0; tree < classes.length; tree++) {
      // A sum of two floats is the same whether or not it was a double first.
      double total = totals[classes[tree]] + leaves.values[tree];
      totals[classes[tree]] = inFloats ? (double) (float) total : total;
    }
    return out;
  }

  /** A string's position among the labels. A null or an unseen one is missing. */
  public static double code(int position) {
    return position < 0 ? Double.NaN : (double) position;
  }

  public static double number(double value, int position) {
    if (Invalid.present(value, position) != value) throw new Invalid("holds NaN", position);
    return value;
  }

  public static double nullForNaN(double value) {
    return value == value ? value : Double.longBitsToDouble(Program.NULL_BITS);
  }

  private double asFloat(double given) {
    double value = (double) (float) given;
    if (value == missing) return Double.NaN;
    return Math.abs(value) > INFINITE ? Math.copySign(INFINITE, value) : value;
  }

  private static double asDouble(double given) {
    return given != 0 && Math.abs(given) <= TINY ? 0 : given;
  }

  /** Which of a split's sides a value takes. Both cut it to an integer, LightGBM before its sign. */
  private double side(double value, int count) {
    if (value == 0 || value != value) return value;
    boolean isKnown = value < count && value > (inFloats ? 0 : -1);
    return (double) (1 + (isKnown ? (int) value : count));
  }
}
