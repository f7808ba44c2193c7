package spark_dist.kernels;

import java.util.Arrays;
import org.apache.spark.unsafe.hash.Murmur3_x86_32;

/** `CountTerms` and `HashTerms`: a document as a sparse vector of counts. */
public final class TermCounts {
  private static final int SEED = 42;

  private TermCounts() {}

  public static Vec count(Terms document, Dictionary terms, double minTF, boolean binary, Vec out) {
    Invalid.refuseNull(document);
    out.sparse(terms.size()).reserve(document.count);
    int known = 0;
    for (int at = 0; at < document.count; at++) {
      int index = document.find(at, terms);
      if (index >= 0) out.indices[known++] = index;
    }
    return tally(out, known, minTF >= 1 ? minTF : document.count * minTF, binary);
  }

  public static Vec hash(Terms document, double width, boolean binary, Vec out) {
    Invalid.refuseNull(document);
    out.sparse((int) width).reserve(document.count);
    for (int at = 0; at < document.count; at++) {
      int length = document.lengths[at], hash = length < 0 ? SEED
          : Murmur3_x86_32.hashUnsafeBytes2(document.text, document.offset(at), length, SEED);
      out.indices[at] = Math.floorMod(hash, out.size);
    }
    return tally(out, document.count, 0, binary);
  }

  /** Turns so many indices, in any order, into those that occur often enough and their counts. */
  private static Vec tally(Vec out, int total, double least, boolean binary) {
    int[] indices = out.indices;
    Arrays.sort(indices, 0, total);
    for (int first = 0, end = 0; first < total; first = end) {
      while (end < total && indices[end] == indices[first]) end++;
      if (end - first >= least) out.add(indices[first], binary ? 1 : end - first);
    }
    return out;
  }
}
