package spark_dist.loading;

import java.util.ArrayList;
import java.util.Base64;
import org.apache.spark.ml.feature.HashingTF;
import org.apache.spark.ml.param.Param;
import org.apache.spark.ml.param.Params;
import org.apache.spark.ml.python.MLSerDe;
import org.apache.spark.ml.util.DefaultParamsReader;
import scala.Option;

/** Moves all of a stage's Params in one call, where pyspark makes several for each. */
@SuppressWarnings({"rawtypes", "unchecked"}) // Janino has no generics
public final class Stages {
  /** A new stage of a class that saves nothing but its Params. Null for any other class. */
  public Object withoutData(String className, String uid) throws Exception {
    Class kind = Class.forName(className, true, Params.class.getClassLoader());
    Object reader = kind.getMethod("read", new Class[0]).invoke(null, new Object[0]);
    // HashingTF's own reader differs only for what Spark 2 saved.
    if (reader.getClass() != DefaultParamsReader.class && kind != HashingTF.class) return null;
    return kind.getConstructor(new Class[] {String.class}).newInstance(new Object[] {uid});
  }

  /** Sets the values and defaults that the metadata has, by MLlib's own code. */
  public void setParams(Params stage, String metadata) {
    DefaultParamsReader.parseMetadata(metadata, stage.getClass().getName())
        .getAndSetParams(stage, Option.empty());
  }

  /**
   * A pickle, in Base64, of each Param's name, doc, whether it is set, its value if so, whether it
   * has a default, and that. A value that pyspark has its own way to convert is None.
   */
  public String describe(Params stage) {
    ArrayList described = new ArrayList();
    for (Param param : stage.params()) {
      boolean isSet = stage.isSet(param), hasDefault = stage.hasDefault(param);
      Object value = isSet ? stage.getOrDefault(param) : null;
      Object byDefault = hasDefault ? stage.getDefault(param).get() : null;
      described.add(new Object[] {
        param.name(), param.doc(),
        Boolean.valueOf(isSet), isScalar(value) || isArray(value) ? value : null,
        Boolean.valueOf(hasDefault), isScalar(byDefault) ? byDefault : null
      });
    }
    return Base64.getEncoder().encodeToString(MLSerDe.dumps(described));
  }

  private static boolean isScalar(Object value) {
    return value instanceof String || value instanceof Boolean || value instanceof Integer
        || value instanceof Long || value instanceof Double;
  }

  private static boolean isArray(Object value) {
    return value instanceof String[] || value instanceof int[] || value instanceof double[]
        || value instanceof double[][];
  }
}
