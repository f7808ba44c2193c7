package spark_dist.kernels;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.sql.catalyst.util.GenericArrayData;
import org.apache.spark.unsafe.Platform;
import org.apache.spark.unsafe.types.UTF8String;

/** A document's terms, as slices of one buffer of UTF-8. A null term has a length of -1. */
public final class Terms implements Output {
  private static final UTF8String NULL = UTF8String.fromString("null"), SPACE = UTF8String.fromString(" ");

  public byte[] text = new byte[256];
  public int[] starts = new int[32];
  public int[] lengths = new int[32];
  public int count;
  private int used;

  /** Becomes a column's array of strings. Null gives null. */
  public Terms read(Object given) {
    if (given == null) return null;
    ArrayData array = (ArrayData) given;
    clear();
    for (int at = 0; at < array.numElements(); at++) {
      if (array.isNullAt(at)) {
        addSlice(0, -1);
        continue;
      }
      UTF8String term = array.getUTF8String(at);
      int start = append(term);
      if (isAscii(start, term.numBytes())) addSlice(start, term.numBytes());
      else add(term.toString()); // as MLlib would see a malformed one
    }
    return this;
  }

  public Object toSpark() {
    Object[] items = new Object[count];
    for (int at = 0; at < count; at++) {
      if (lengths[at] < 0) continue;
      items[at] = UTF8String.fromBytes(Arrays.copyOfRange(text, starts[at], starts[at] + lengths[at]));
    }
    return new GenericArrayData(items);
  }

  /** `JoinTerms`: becomes the document's runs of n terms, which are slices of one joined text. */
  public Terms ngrams(Terms document, int n) {
    Invalid.refuseNull(document);
    clear();
    for (int at = 0; at < document.count; at++) {
      int length = document.lengths[at];
      UTF8String term = length < 0 ? NULL : UTF8String.fromBytes(document.text, document.starts[at], length);
      addSlice(append(term), term.numBytes());
      append(SPACE);
    }
    count = Math.max(count - n + 1, 0);
    for (int at = 0; at < count; at++) lengths[at] = starts[at + n - 1] + lengths[at + n - 1] - starts[at];
    return this;
  }

  public void clear() {
    count = 0;
    used = 0;
  }

  /** Copies a string into the buffer, and returns its start. It is no term yet. */
  public int append(UTF8String value) {
    int start = used;
    used += value.numBytes();
    if (used > text.length) text = Arrays.copyOf(text, used + used / 2);
    value.writeToMemory(text, (long) Platform.BYTE_ARRAY_OFFSET + start);
    return start;
  }

  public void add(String term) {
    UTF8String encoded = UTF8String.fromString(term);
    addSlice(append(encoded), encoded.numBytes());
  }

  public void addSlice(int start, int length) {
    if (count == starts.length) {
      starts = Arrays.copyOf(starts, 2 * count);
      lengths = Arrays.copyOf(lengths, 2 * count);
    }
    starts[count] = start;
    lengths[count++] = length;
  }

  public boolean isAscii(int start, int length) {
    int bits = 0;
    for (int at = start; at < start + length; at++) bits |= text[at];
    return bits >= 0;
  }

  public String string(int at) {
    return new String(text, starts[at], lengths[at], StandardCharsets.UTF_8);
  }

  /** The position of a term in the dictionary, or -1. */
  public int find(int at, Dictionary dictionary) {
    return lengths[at] < 0 ? -1 : dictionary.find(text, offset(at), lengths[at]);
  }

  /** Where a term starts, for `Platform`. */
  public long offset(int at) {
    return (long) Platform.BYTE_ARRAY_OFFSET + starts[at];
  }
}
