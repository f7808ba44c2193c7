package spark_dist.connect;

import org.apache.spark.ml.Transformer;
import org.apache.spark.ml.param.ParamMap;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.types.StructType;
import org.apache.spark.unsafe.Platform;

/** What a client calls on a Connect server, which finds it as it finds MLlib's stages. */
@SuppressWarnings({"rawtypes", "unchecked"}) // Janino infers no type arguments
public abstract class Service extends Transformer {
  /** The client sends it as the stage's uid. */
  protected final String request;

  protected Service(String request) {
    this.request = request;
  }

  protected abstract Dataset answer(Dataset frame) throws Exception;

  public String uid() {
    return request;
  }

  public Transformer copy(ParamMap extra) {
    return this;
  }

  public StructType transformSchema(StructType schema) {
    throw new UnsupportedOperationException("it is no stage of a pipeline");
  }

  public Dataset transform(Dataset frame) {
    try {
      return answer(frame);
    } catch (Exception error) {
      Platform.throwException(error);
      return null;
    }
  }
}
