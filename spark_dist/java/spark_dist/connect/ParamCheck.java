package spark_dist.connect;

import org.apache.spark.ml.param.Param;
import org.apache.spark.ml.param.Params;
import org.apache.spark.sql.Dataset;

/** Has the Params of the estimator whose class is requested, so the server checks their values. */
@SuppressWarnings({"rawtypes", "unchecked"}) // Janino has no generics
public final class ParamCheck extends Service {
  private Params estimator;

  /** The request is the class's name, a space and the estimator's uid. */
  public ParamCheck(String request) throws ReflectiveOperationException {
    super(request);
    String[] words = request.split(" ", 2);
    Class kind = Class.forName(words[0]).asSubclass(Params.class);
    estimator = (Params) kind.getConstructor(new Class[] {String.class})
        .newInstance(new Object[] {words[1]});
  }

  public ParamCheck() {
    super("");
  }

  public String uid() {
    return estimator.uid();
  }

  public boolean hasParam(String name) {
    return estimator.hasParam(name);
  }

  public Param getParam(String name) {
    return estimator.getParam(name);
  }

  protected Dataset answer(Dataset frame) {
    return frame;
  }
}
