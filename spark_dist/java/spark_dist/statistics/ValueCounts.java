package spark_dist.statistics;

import spark_dist.passes.BadValue;

/**
 * What a chi-square test needs, as entries of a label, a feature, a value other than 0, and their
 * number of rows. The feature -1 counts all the rows of a label.
 */
public final class ValueCounts extends LabelledPass {
  private static final int ENTRY = 4, COUNT = 3;
  private static final long MIX = 0x9e3779b97f4a7c15L;

  /** A hash table with linear probing, at most half full. */
  private double[] table;
  private int entries;

  public ValueCounts(int mostValues) {
    super(1, mostValues);
  }

  void start() {
    table = new double[256 * ENTRY];
    entries = 0;
  }

  boolean hasRoom() {
    return (long) entries * ENTRY < mostValues;
  }

  void add(int[] features, double[] values, int count) {
    double label = label();
    count(label, -1, 0, 1);
    for (int i = 0; i < count; i++) {
      if (values[i] != values[i]) throw new BadValue(0, "NaN");
      if (values[i] != 0) count(label, features[i], values[i], 1);
    }
  }

  double[] finish() {
    double[] summary = new double[HEADER + ENTRY * entries];
    for (int at = 0, end = HEADER; at < table.length; at += ENTRY) {
      if (table[at + COUNT] == 0) continue;
      System.arraycopy(table, at, summary, end, ENTRY);
      end += ENTRY;
    }
    return summary;
  }

  private void count(double label, int feature, double value, double times) {
    double[] slots = table;
    long hash = mixed(mixed(Double.doubleToRawLongBits(label) + feature) + Double.doubleToRawLongBits(value));
    int mask = slots.length - 1, at = (int) (hash >>> 32) * ENTRY & mask;
    for (; slots[at + COUNT] != 0; at = (at + ENTRY) & mask) {
      if (slots[at + 1] == feature && slots[at + 2] == value && slots[at] == label) {
        slots[at + COUNT] += times;
        return;
      }
    }
    slots[at] = label;
    slots[at + 1] = feature;
    slots[at + 2] = value;
    slots[at + COUNT] = times;
    if (2 * ENTRY * ++entries > slots.length) grow();
  }

  private void grow() {
    double[] old = table;
    table = new double[2 * old.length];
    entries = 0;
    for (int at = 0; at < old.length; at += ENTRY) {
      if (old[at + COUNT] != 0) count(old[at], (int) old[at + 1], old[at + 2], old[at + COUNT]);
    }
  }

  /** Small whole numbers differ only in their high bits. */
  private static long mixed(long bits) {
    return (bits ^ (bits >>> 32)) * MIX;
  }
}
