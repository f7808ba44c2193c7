package spark_dist.scoring;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;

/** Decodes the nested lists, numbers, strings and arrays that compiler/encoding.py writes. */
public final class Values {
  private Values() {}

  public static Object[] decode(byte[] bytes) {
    return (Object[]) next(ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN));
  }

  private static Object next(ByteBuffer in) {
    int tag = in.get();
    if (tag == 'n') return null;
    if (tag == 'd') return Double.valueOf(in.getDouble());
    int size = in.getInt();
    if (tag == 'i') return Integer.valueOf(size);
    if (tag == 'z') return Boolean.valueOf(size != 0);
    if (tag == 'L') {
      Object[] items = new Object[size];
      for (int at = 0; at < size; at++) items[at] = next(in);
      return items;
    }
    ByteBuffer own = ByteBuffer.wrap(in.array(), in.position(), size).order(in.order());
    in.position(in.position() + size);
    if (tag == 'D') {
      double[] doubles = new double[size / 8];
      own.asDoubleBuffer().get(doubles);
      return doubles;
    }
    if (tag == 'J') {
      long[] longs = new long[size / 8];
      own.asLongBuffer().get(longs);
      return longs;
    }
    if (tag == 'F') {
      float[] floats = new float[size / 4];
      own.asFloatBuffer().get(floats);
      return floats;
    }
    if (tag == 'I') {
      int[] ints = new int[size / 4];
      own.asIntBuffer().get(ints);
      return ints;
    }
    byte[] bytes = new byte[size];
    own.get(bytes);
    return tag == 's' ? (Object) new String(bytes, StandardCharsets.UTF_8) : (Object) bytes;
  }
}
