package spark_dist.kernels;

import java.util.Arrays;

/** `AverageWords`. */
public final class WordVectors {
  private final float[] vectors;
  private final int size;

  /** `vectors` has a row of this `size` for each word. */
  public WordVectors(float[] vectors, int size) {
    this.vectors = vectors;
    this.size = size;
  }

  public Vec mean(Terms document, Dictionary words, Vec out) {
    Invalid.refuseNull(document);
    if (document.count == 0) return out.sparse(size);
    double[] sums = out.dense(size);
    Arrays.fill(sums, 0, size, 0.0);
    for (int term = 0; term < document.count; term++) {
      int word = document.find(term, words);
      if (word >= 0) add(vectors, word * size, sums, size);
    }
    double share = 1.0 / document.count;
    for (int at = 0; at < size; at++) sums[at] *= share;
    return out;
  }

  private static void add(float[] vectors, int start, double[] sums, int size) {
    for (int at = 0; at < size; at++) sums[at] += vectors[start + at];
  }
}
