package spark_dist.kernels;

import java.util.Arrays;

/** `Select`: some of a vector's features. */
public final class Selection {
  private final int[] positions;
  /** The positions in ascending order, and the place of each in the output. */
  private final int[] sorted, places;
  private final boolean dropsZeros;

  public Selection(int[] positions, int[] places, boolean dropsZeros) {
    this.positions = positions;
    this.places = places;
    this.dropsZeros = dropsZeros;
    sorted = new int[places.length];
    for (int at = 0; at < sorted.length; at++) sorted[at] = positions[places[at]];
  }

  /** As in MLlib, only a dense vector must reach the last position. */
  public Vec apply(Vec x, Vec out) {
    int width = positions.length;
    if (Vec.present(x).isSparse) return ofSparse(x, out.sparse(width));
    if (width > 0 && sorted[width - 1] >= x.size) {
      throw new Invalid("has " + x.size + " features, so none has the index " + sorted[width - 1], 0);
    }
    double[] given = x.values, values = out.dense(width);
    for (int at = 0; at < width; at++) values[at] = given[positions[at]];
    return out;
  }

  private Vec ofSparse(Vec x, Vec out) {
    boolean ascends = true;
    for (int at = 0, from = 0; at < x.count && from < sorted.length; at++) {
      int found = Arrays.binarySearch(sorted, from, sorted.length, x.indices[at]);
      from = found < 0 ? ~found : found + 1;
      if (found < 0 || dropsZeros && x.values[at] == 0) continue;
      if (out.count > 0 && places[found] < out.indices[out.count - 1]) ascends = false;
      out.add(places[found], x.values[at]);
    }
    if (ascends) return out;
    Arrays.sort(out.indices, 0, out.count);
    for (int at = 0; at < out.count; at++) out.values[at] = x.get(positions[out.indices[at]]);
    return out;
  }
}
