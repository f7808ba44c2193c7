package spark_dist.kernels;

import java.util.Arrays;

/** `Expand`, whose module says where each term goes. It keeps a table for the last size it saw. */
public final class Polynomial {
  /** steps[d][j] is C(j + d, d), for j up to the size. */
  private int[][] steps;

  public Vec expand(Vec x, int degree, Vec out) {
    int size = Vec.present(x).size;
    if (steps == null || steps[0].length != size + 1) steps = stepsFor(size, degree);
    int terms = steps[degree][size] - 1;
    if (x.isSparse) out.sparse(terms);
    else Arrays.fill(out.dense(terms), 0, terms, 0.0);
    extend(x, x.count, degree, 1, -1, out);
    return out;
  }

  /** Writes the terms that multiply one by up to `degree` of the stored values before `end`. */
  private void extend(Vec x, int end, int degree, double term, int index, Vec out) {
    int[] step = steps[degree];
    for (int at = 0; at < end; at++) {
      double product = term * x.values[at];
      if (product == 0) continue;
      int place = index + step[x.index(at)];
      if (x.isSparse) out.add(place, product);
      else out.values[place] = product;
      if (degree > 1) extend(x, at + 1, degree - 1, product, place, out);
    }
  }

  private static int[][] stepsFor(int size, int degree) {
    int[][] steps = new int[degree + 1][];
    for (int d = 0; d <= degree; d++) {
      steps[d] = new int[size + 1];
      long total = 0;
      for (int j = 0; j <= size; j++) {
        total = d == 0 ? 1L : total + steps[d - 1][j];
        if (total > Integer.MAX_VALUE) {
          throw new Invalid("has " + size + " features, too many for the degree " + degree, 0);
        }
        steps[d][j] = (int) total;
      }
    }
    return steps;
  }
}
