package spark_dist.kernels;

/**
 * Links in float arithmetic, rounded after each operation as XGBoost and SciPy round.
 *
 * <p>Only the exponential can differ from theirs: this is the nearest float, which theirs may miss.
 */
public final class FloatLinks {
  // NumPy adds up to so many floats in eight running sums, and more by halves.
  private static final int LANES = 8, BLOCK = 128;

  private FloatLinks() {}

  public static float exp(double margin) {
    return (float) Math.exp(margin);
  }

  /** XGBoost's, which never reaches 0. */
  public static float sigmoid(double margin) {
    return 1f / (exp(Math.min(-margin, (double) 88.7f)) + 1f);
  }

  public static Vec twoChances(double margin, Vec out) {
    double[] values = out.dense(2);
    float chance = 1f / (1f + exp(-margin));
    values[0] = (double) (1f - chance);
    values[1] = (double) chance;
    return out;
  }

  public static Vec softmax(Vec x, Vec out) {
    double[] values = out.fill(x);
    float most = (float) values[(int) Links.largest(out)];
    for (int at = 0; at < x.size; at++) {
      values[at] = (double) exp((double) ((float) values[at] - most));
    }
    float total = sum(values, 0, x.size);
    for (int at = 0; at < x.size; at++) values[at] = (double) ((float) values[at] / total);
    return out;
  }

  private static float sum(double[] values, int start, int count) {
    if (count > BLOCK) {
      int half = count / 2 / LANES * LANES;
      return sum(values, start, half) + sum(values, start + half, count - half);
    }
    int end = start + count / LANES * LANES;
    float total = lanes(values, start, end, LANES);
    for (int at = end; at < start + count; at++) total += (float) values[at];
    return total;
  }

  /** The total of so many neighbouring running sums. */
  private static float lanes(double[] values, int start, int end, int count) {
    if (start >= end) return 0f;
    int half = count / 2;
    if (half > 0) return lanes(values, start, end, half) + lanes(values, start + half, end, half);
    float total = 0f;
    for (int at = start; at < end; at += LANES) total += (float) values[at];
    return total;
  }
}
