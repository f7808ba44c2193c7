package spark_dist.kernels;

import java.util.Arrays;
import org.apache.spark.unsafe.hash.Murmur3_x86_32;
import org.apache.spark.unsafe.types.UTF8String;

/** `HashFeatures`: adds the value of each column to a sparse vector. A null adds nothing. */
public final class HashedFeatures {
  private static final int SEED = 42;

  private final int width;
  private final UTF8String[] prefixes;
  /** Where each column's numbers go. */
  private final int[] indices;

  public HashedFeatures(Object[] names, int width) {
    this.width = width;
    prefixes = new UTF8String[names.length];
    indices = new int[names.length];
    Terms keys = new Terms();
    for (int at = 0; at < names.length; at++) {
      prefixes[at] = UTF8String.fromString((String) names[at] + "=");
      keys.add((String) names[at]);
      indices[at] = index(keys, at);
    }
  }

  public void addNumber(Vec out, int column, double value) {
    if (!Invalid.isNull(value)) add(out, indices[column], value);
  }

  public void addCategory(Vec out, int column, double value, Terms key) {
    if (Invalid.isNull(value)) return;
    addCategory(out, column, UTF8String.fromString(Double.toString(value)), key);
  }

  /** `key` is a buffer. */
  public void addCategory(Vec out, int column, UTF8String value, Terms key) {
    if (value == null) return;
    key.clear();
    key.append(prefixes[column]);
    int start = key.append(value);
    if (key.isAscii(start, value.numBytes())) key.addSlice(0, start + value.numBytes());
    else key.add(prefixes[column].toString() + value.toString()); // as MLlib sees a malformed one
    add(out, index(key, 0), 1);
  }

  private int index(Terms keys, int at) {
    int hash = Murmur3_x86_32.hashUnsafeBytes2(keys.text, keys.offset(at), keys.lengths[at], SEED);
    return Math.floorMod(hash, width);
  }

  private static void add(Vec out, int index, double value) {
    int found = Arrays.binarySearch(out.indices, 0, out.count, index);
    if (found >= 0) {
      out.values[found] += value;
      return;
    }
    int at = ~found, later = out.count - at;
    out.add(index, value);
    System.arraycopy(out.indices, at, out.indices, at + 1, later);
    System.arraycopy(out.values, at, out.values, at + 1, later);
    out.indices[at] = index;
    out.values[at] = value;
  }
}
