package spark_dist.metrics;

import java.util.Arrays;
import java.util.Iterator;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.unsafe.array.LongArray;
import org.apache.spark.unsafe.memory.MemoryBlock;
import org.apache.spark.util.collection.unsafe.sort.RadixSort;
import spark_dist.passes.BadValue;
import spark_dist.passes.Pass;

/**
 * The curve of some rows, or of the records of several curves, as `Curve` in auc.py defines it.
 *
 * <p>A point is a score and the weights of its positives and of its negatives. Scores descend.
 */
public final class CurvePoints extends Pass {
  private static final int SORTED_AT_ONCE = 1 << 16;
  private static final int LARGE = 3 << 19;

  private final boolean readsVectors;
  private final int mostPoints;

  public CurvePoints(boolean readsVectors, int mostPoints) {
    this.readsVectors = readsVectors;
    this.mostPoints = mostPoints;
  }

  /**
   * Curves merge as a balanced tree, so that no point is thinned more than a few times. Those of
   * `LARGE` numbers merge at once: several would fill the heap, and thinning barely moves them.
   */
  protected double[] summarize(Iterator<?> items) {
    double[][] stack = new double[64][];
    long[] pairs = new long[4 * SORTED_AT_ONCE];
    int depth = 0;
    for (long count = 1; items.hasNext(); count++) {
      Object first = items.next();
      stack[depth++] =
          first instanceof byte[] ? summaryOf((byte[]) first) : sorted(first, items, pairs);
      long level = items.hasNext() ? count : 0;
      for (; depth > 1 && (level % 2 == 0 || stack[depth - 1].length >= LARGE); level /= 2) {
        depth--;
        stack[depth - 1] = merged(stack[depth - 1], stack[depth]);
        stack[depth] = null;
      }
    }
    return stack[0];
  }

  /** The curve of the next rows. A pair is a weight, whose sign is the class, and a score. */
  private double[] sorted(Object first, Iterator<?> rows, long[] pairs) {
    int count = 0;
    for (Object item = first; item != null; ) {
      InternalRow row = (InternalRow) item;
      long weight = Double.doubleToRawLongBits(Fields.weight(row) + 0.0);
      pairs[2 * count] = Fields.label(row) > 0.5 ? weight : weight | Long.MIN_VALUE;
      pairs[2 * count + 1] = ordered(Double.doubleToRawLongBits(score(row) + 0.0));
      item = ++count < SORTED_AT_ONCE && rows.hasNext() ? rows.next() : null;
    }
    LongArray memory = new LongArray(MemoryBlock.fromLongArray(pairs));
    boolean descending = true, signed = true;
    int from = RadixSort.sortKeyPrefixArray(memory, 0L, (long) count, 0, 7, descending, signed);
    double[] curve = new double[3 * count];
    int at = -3;
    for (int i = from; i < from + 2 * count; i += 2) {
      if (i == from || pairs[i + 1] != pairs[i - 1]) {
        at += 3;
        curve[at] = Double.longBitsToDouble(ordered(pairs[i + 1]));
      }
      curve[at + (pairs[i] < 0 ? 2 : 1)] += Math.abs(Double.longBitsToDouble(pairs[i]));
    }
    return Arrays.copyOf(curve, at + 3);
  }

  private double score(InternalRow row) {
    if (!readsVectors) return Fields.predicted(row);
    InternalRow vector = Fields.vector(row);
    if (Fields.size(vector) < 2) throw new BadValue(Fields.PREDICTED, "a vector of one element");
    return Fields.notNaN(Fields.element(vector, 1), Fields.PREDICTED);
  }

  /** Turns a double's bits into a long that sorts as the double does, and back. */
  private static long ordered(long bits) {
    return bits < 0 ? bits ^ Long.MAX_VALUE : bits;
  }

  /** Beyond `mostPoints`, each run of a few points is joined at its lowest score. */
  private double[] merged(double[] one, double[] other) {
    int distinct = 0, i = 0, j = 0;
    for (; i < one.length && j < other.length; distinct++) {
      double score = one[i];
      if (score >= other[j]) i += 3;
      if (score <= other[j]) j += 3;
    }
    distinct += (one.length - i + other.length - j) / 3;
    int run = (distinct + mostPoints - 1) / mostPoints;
    double[] curve = new double[3 * ((distinct + run - 1) / run)];
    i = 0;
    j = 0;
    for (int point = 0; point < distinct; point++) {
      int at = 3 * (point / run);
      boolean fromOne = j == other.length || (i < one.length && one[i] >= other[j]);
      boolean fromOther = !fromOne || (j < other.length && one[i] == other[j]);
      if (fromOne) i = add(curve, at, one, i);
      if (fromOther) j = add(curve, at, other, j);
    }
    return curve;
  }

  /** Returns where the source's next point is. */
  private static int add(double[] curve, int at, double[] source, int from) {
    curve[at] = source[from];
    curve[at + 1] += source[from + 1];
    curve[at + 2] += source[from + 2];
    return from + 3;
  }
}
