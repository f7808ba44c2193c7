package spark_dist.kernels;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.array.ByteArrayMethods;
import org.apache.spark.unsafe.types.UTF8String;

/** A list of strings, with a hash table of their positions. A repeated one has its last. */
public final class Dictionary {
  private static final long MIXER = 0x9E3779B97F4A7C15L;
  private static final int PACKED = 7;
  private static final int FEW = 1 << 9;
  private static final long LONG_KEY = 0xFFL << 56;

  private final int[] starts;
  private final byte[] text;
  /** Pairs of a key and one more than a position. A short string is its own key. */
  private final long[] table;
  private final int shift;
  private final boolean hasReplacements;

  /** String i is the UTF-8 text from starts[i] to starts[i + 1]. */
  public Dictionary(int[] starts, byte[] text) {
    this.starts = starts;
    this.text = text;
    // A collision is a mispredicted branch, so a table that stays in the cache is kept emptier.
    int bits = (size() < FEW ? 36 : 33) - Integer.numberOfLeadingZeros(size() + 1);
    table = new long[2 << bits];
    shift = 64 - bits;
    for (int at = 0; at < size(); at++) {
      long offset = (long) Platform.BYTE_ARRAY_OFFSET + starts[at];
      int length = starts[at + 1] - starts[at];
      long key = key(text, offset, length);
      int slot = slot(key, text, offset, length);
      table[slot] = key;
      table[slot + 1] = at + 1;
    }
    hasReplacements = new String(text, StandardCharsets.UTF_8).indexOf(0xFFFD) >= 0;
  }

  public int size() {
    return starts.length - 1;
  }

  /** The position of these bytes, or -1. */
  public int find(Object base, long offset, int length) {
    return (int) table[slot(key(base, offset, length), base, offset, length) + 1] - 1;
  }

  /** The position of a string as MLlib would decode it. A null has none. */
  public int find(UTF8String value) {
    if (value == null) return -1;
    int found = find(value.getBaseObject(), value.getBaseOffset(), value.numBytes());
    if (found >= 0 || !hasReplacements) return found;
    byte[] mended = value.toString().getBytes(StandardCharsets.UTF_8);
    return find(mended, (long) Platform.BYTE_ARRAY_OFFSET, mended.length);
  }

  /** `LookUp`. */
  public double index(UTF8String value, boolean keepsInvalid) {
    int found = find(value);
    if (found >= 0) return found;
    if (keepsInvalid) return size();
    String what = value == null ? "a null" : "the unseen label '" + value + "'";
    throw new Invalid("holds " + what + Invalid.SKIP_OR_KEEP, 0);
  }

  /** `LabelAt`. */
  public UTF8String label(double index) {
    if (Invalid.isNull(index)) return null;
    int at = (int) index;
    if (at < 0 || at >= size()) {
      throw new Invalid("holds the index " + index + ", which has no label", 0);
    }
    return UTF8String.fromBytes(Arrays.copyOfRange(text, starts[at], starts[at + 1]));
  }

  /** That of the string, or the free one where it would go. */
  private int slot(long key, Object base, long offset, int length) {
    int slot = 2 * (int) (key * MIXER >>> shift);
    while (table[slot + 1] != 0) {
      if (table[slot] == key && (length <= PACKED || holds(slot, base, offset, length))) break;
      slot = (slot + 2) & (table.length - 1);
    }
    return slot;
  }

  private boolean holds(int slot, Object base, long offset, int length) {
    int at = (int) table[slot + 1] - 1;
    return starts[at + 1] - starts[at] == length && ByteArrayMethods.arrayEquals(
        text, (long) Platform.BYTE_ARRAY_OFFSET + starts[at], base, offset, (long) length);
  }

  private static long key(Object base, long offset, int length) {
    long key = 0;
    if (length <= PACKED) {
      for (int at = 0; at < length; at++) key = key << 8 | Platform.getByte(base, offset + at) & 255;
      return key | (long) length << 56;
    }
    for (int at = 0; at < length; at += 8) {
      key = (key ^ Platform.getLong(base, offset + Math.min(at, length - 8))) * MIXER;
      key ^= key >>> 32;
    }
    return key + length | LONG_KEY;
  }
}
