package spark_dist.metrics;

import java.util.Arrays;
import java.util.Iterator;
import org.apache.spark.api.java.function.FlatMapFunction;
import org.apache.spark.sql.catalyst.expressions.UnsafeRow;
import org.apache.spark.unsafe.Platform;

/**
 * Packs a query's rows into byte arrays as they are, or if it `unpacks`, reads them back.
 *
 * <p>Each row is its count of fields and of bytes, as two ints, and then those bytes.
 */
public final class RowBlocks implements FlatMapFunction<Object, Object> {
  private static final int BLOCK = 1 << 17, HEADER = 8;
  private static final long BYTES = Platform.BYTE_ARRAY_OFFSET;

  private final boolean unpacks;

  public RowBlocks(boolean unpacks) {
    this.unpacks = unpacks;
  }

  public Iterator<Object> call(Object items) {
    if (unpacks) return new Rows((Iterator<?>) items);
    return new Blocks((Iterator<?>) items);
  }

  private static final class Blocks implements Iterator<Object> {
    private final Iterator<?> rows;
    private byte[] block = new byte[2 * BLOCK];

    Blocks(Iterator<?> rows) {
      this.rows = rows;
    }

    public boolean hasNext() {
      return rows.hasNext();
    }

    public Object next() {
      int end = 0;
      while (end < BLOCK && rows.hasNext()) {
        UnsafeRow row = (UnsafeRow) rows.next();
        int start = end;
        end += HEADER + row.getSizeInBytes();
        if (end > block.length) block = Arrays.copyOf(block, end);
        Platform.putInt(block, BYTES + start, row.numFields());
        Platform.putInt(block, BYTES + start + 4, row.getSizeInBytes());
        row.writeToMemory(block, BYTES + start + HEADER);
      }
      return Arrays.copyOf(block, end);
    }

    public void remove() {
      throw new UnsupportedOperationException();
    }
  }

  private static final class Rows implements Iterator<Object> {
    private final Iterator<?> blocks;
    private byte[] block = new byte[0];
    private int at;
    private UnsafeRow row;

    Rows(Iterator<?> blocks) {
      this.blocks = blocks;
    }

    public boolean hasNext() {
      return at < block.length || blocks.hasNext();
    }

    public Object next() {
      if (at == block.length) {
        block = (byte[]) blocks.next();
        at = 0;
      }
      if (row == null) row = new UnsafeRow(Platform.getInt(block, BYTES + at));
      int size = Platform.getInt(block, BYTES + at + 4);
      row.pointTo(block, BYTES + at + HEADER, size);
      at += HEADER + size;
      return row;
    }

    public void remove() {
      throw new UnsupportedOperationException();
    }
  }
}
