package spark_dist.statistics;

import java.io.ByteArrayOutputStream;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Iterator;
import org.apache.spark.sql.catalyst.InternalRow;
import org.apache.spark.sql.catalyst.util.ArrayData;
import org.apache.spark.unsafe.types.UTF8String;
import spark_dist.passes.BadValue;
import spark_dist.passes.Pass;

/**
 * Counts strings. A row is of one `layout`: columns of strings, an array of terms, or a column's
 * number, a string and its count.
 *
 * <p>The summary is the numbers of rows and of entries, and for each entry its column, its length,
 * its count and its number of rows. The strings follow, and may repeat. Beyond `mostBytes` it
 * stops, and gives 0 rows.
 */
public final class StringCounts extends Pass {
  private static final int COLUMNS = 0, TERMS = 1, HEADER = 2, ENTRY = 4;
  /** At so many strings the maps are emptied, which bounds their heap to about 30 MB. */
  private static final int MOST_HELD = 1 << 18;

  private final int layout, columns, mostBytes;
  private HashMap<?, ?>[] maps;
  private ByteArrayOutputStream strings;
  private double[] table;
  private int end, held;
  private long rows;

  public StringCounts(int layout, int columns, int mostBytes) {
    this.layout = layout;
    this.columns = columns;
    this.mostBytes = mostBytes;
  }

  protected double[] summarize(Iterator<?> items) {
    maps = new HashMap<?, ?>[columns];
    strings = new ByteArrayOutputStream();
    table = new double[256];
    end = HEADER;
    for (rows = 0; items.hasNext(); rows++) {
      add((InternalRow) items.next());
      if (8L * end + strings.size() > mostBytes) {
        strings.reset();
        return new double[HEADER];
      }
      if (held > MOST_HELD) {
        Arrays.fill(maps, null);
        held = 0;
      }
    }
    table[0] = rows;
    table[1] = (end - HEADER) / ENTRY;
    return Arrays.copyOf(table, end);
  }

  protected byte[] text() {
    return strings.toByteArray();
  }

  private void add(InternalRow row) {
    if (layout == COLUMNS) {
      for (int column = 0; column < columns; column++) {
        if (!row.isNullAt(column)) count(column, row.getUTF8String(column), 1);
      }
    } else if (layout == TERMS) {
      if (row.isNullAt(0)) throw new BadValue(0, "a null");
      ArrayData terms = row.getArray(0);
      for (int i = 0, size = terms.numElements(); i < size; i++) {
        if (terms.isNullAt(i)) throw new BadValue(0, "a null term");
        count(0, terms.getUTF8String(i), 1);
      }
    } else {
      count(row.getInt(0), row.getUTF8String(1), row.getLong(2));
    }
  }

  @SuppressWarnings("unchecked") // Java has no arrays of generic types
  private void count(int column, UTF8String string, long times) {
    if (maps[column] == null) maps[column] = new HashMap<Object, Object>();
    HashMap<Object, Object> map = (HashMap<Object, Object>) maps[column];
    long[] entry = (long[]) map.get(string); // its place in the table, and its last row
    if (entry == null) {
      byte[] bytes = string.getBytes();
      bytes = Arrays.copyOf(bytes, bytes.length); // Spark reuses the row's memory
      entry = new long[] {end, -1};
      map.put(UTF8String.fromBytes(bytes), entry);
      strings.write(bytes, 0, bytes.length);
      if (end + ENTRY > table.length) table = Arrays.copyOf(table, 2 * table.length);
      table[end] = column;
      table[end + 1] = bytes.length;
      end += ENTRY;
      held++;
    }
    table[(int) entry[0] + 2] += times;
    if (entry[1] != rows) table[(int) entry[0] + 3]++;
    entry[1] = rows;
  }
}
