package spark_dist.models;

import org.apache.spark.ml.param.Param;
import org.apache.spark.ml.param.ParamMap;
import org.apache.spark.ml.param.ParamPair;
import org.apache.spark.ml.param.Params;

/** Encodes and decodes a tuner's grid in the JVM, since py4j would change the types of its numbers. */
public final class Grids {
  /** Each Param's parent, name, and value as JSON. */
  public String[][] encode(ParamMap point) {
    String[][] encoded = new String[point.size()][];
    scala.collection.Iterator<?> pairs = ((scala.collection.Iterable<?>) point.toSeq()).iterator();
    for (int i = 0; i < encoded.length; i++) {
      @SuppressWarnings("unchecked")
      ParamPair<Object> pair = (ParamPair<Object>) pairs.next();
      String value = pair.param().jsonEncode(pair.value());
      encoded[i] = new String[] {pair.param().parent(), pair.param().name(), value};
    }
    return encoded;
  }

  /** Adds one of the owner's Params to the point, with the value that this JSON has. */
  public void decode(ParamMap point, Params owner, String name, String json) {
    Param<Object> param = owner.getParam(name);
    point.put(param, param.jsonDecode(json));
  }
}
