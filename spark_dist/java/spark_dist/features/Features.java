package spark_dist.features;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.LongBuffer;
import java.nio.charset.StandardCharsets;
import scala.collection.immutable.Map;
import scala.collection.immutable.Map$;

/** The state of feature models from flat arrays, since py4j sends a list one item at a time. */
public final class Features {
  /** String i is the UTF-8 text from starts[i] to starts[i + 1], which are 64-bit integers. */
  public String[] strings(byte[] starts, byte[] text) {
    LongBuffer offsets = ByteBuffer.wrap(starts).order(ByteOrder.LITTLE_ENDIAN).asLongBuffer();
    String[] strings = new String[offsets.limit() - 1];
    for (int i = 0; i < strings.length; i++) {
      int start = (int) offsets.get(i), end = (int) offsets.get(i + 1);
      strings[i] = new String(text, start, end - start, StandardCharsets.UTF_8);
    }
    return strings;
  }

  @SuppressWarnings("cast") // Janino needs it
  public String[][] nested(java.util.List<?> arrays) {
    return (String[][]) arrays.toArray(new String[0][]);
  }

  public int[] ints(double[] values) {
    int[] ints = new int[values.length];
    for (int i = 0; i < ints.length; i++) ints[i] = (int) values[i];
    return ints;
  }

  public long[] longs(double[] values) {
    long[] longs = new long[values.length];
    for (int i = 0; i < longs.length; i++) longs[i] = (long) values[i];
    return longs;
  }

  /** An array that has the `values` at these `places`, and is `usual` elsewhere. */
  public double[] scattered(int length, double usual, double[] places, double[] values) {
    double[] all = new double[length];
    java.util.Arrays.fill(all, usual);
    for (int i = 0; i < places.length; i++) all[(int) places[i]] = values[i];
    return all;
  }

  public float[] floats(int length) {
    return new float[length];
  }

  /** Copies little-endian floats into the array, from this position on. */
  public void fill(float[] floats, int at, byte[] values) {
    ByteBuffer bytes = ByteBuffer.wrap(values).order(ByteOrder.LITTLE_ENDIAN);
    bytes.asFloatBuffer().get(floats, at, values.length / 4);
  }

  /** Each string's position. */
  @SuppressWarnings({"rawtypes", "unchecked"}) // Janino cannot infer what `updated` returns
  public Map positions(String[] strings) {
    Map positions = (Map) Map$.MODULE$.empty();
    for (int i = 0; i < strings.length; i++) {
      positions = (Map) positions.updated(strings[i], Integer.valueOf(i));
    }
    return positions;
  }

  /** Each string's row, of rows that lie end to end. */
  @SuppressWarnings({"rawtypes", "unchecked"}) // Janino cannot infer what `updated` returns
  public Map rows(String[] strings, float[] values) {
    Map rows = (Map) Map$.MODULE$.empty();
    int width = values.length / strings.length;
    for (int i = 0; i < strings.length; i++) {
      float[] row = java.util.Arrays.copyOfRange(values, i * width, (i + 1) * width);
      rows = (Map) rows.updated(strings[i], row);
    }
    return rows;
  }

  /** VectorIndexerModel's maps, from the categories listed by feature and then by index. */
  @SuppressWarnings({"rawtypes", "unchecked"}) // Janino cannot infer what `updated` returns
  public Map categoryMaps(double[] features, double[] values) {
    Map maps = (Map) Map$.MODULE$.empty();
    int at = 0;
    while (at < features.length) {
      Map indices = (Map) Map$.MODULE$.empty();
      int first = at;
      for (; at < features.length && features[at] == features[first]; at++) {
        indices = (Map) indices.updated(Double.valueOf(values[at]), Integer.valueOf(at - first));
      }
      maps = (Map) maps.updated(Integer.valueOf((int) features[first]), indices);
    }
    return maps;
  }
}
