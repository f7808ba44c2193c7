package spark_dist.connect;

import java.lang.reflect.Array;
import java.util.Base64;
import org.apache.commons.lang3.reflect.ConstructorUtils;
import org.apache.spark.ml.param.ParamMap;
import org.apache.spark.ml.param.Params;
import org.apache.spark.ml.tree.TreeEnsembleModel;
import org.apache.spark.ml.util.DefaultParamsReader;
import org.apache.spark.sql.Dataset;
import scala.Option;
import spark_dist.features.Features;
import spark_dist.models.Trees;
import spark_dist.scoring.Values;

/** Builds MLlib's models from the calls of constructors that bridge/connect/building.py lists. */
@SuppressWarnings({"rawtypes", "unchecked"}) // Janino has no generics
public final class Models extends Service {
  private static final String MLLIB = "org.apache.spark.";

  public Models() {
    super("");
  }

  /** Connect keeps whatever this returns as a model. The path is the metadata and the calls. */
  public static Object load(String path) throws Exception {
    Object[] parts = Values.decode(Base64.getDecoder().decode(path));
    Params model = (Params) built(parts[1]);
    DefaultParamsReader.parseMetadata((String) parts[0], model.getClass().getName())
        .getAndSetParams(model, Option.empty());
    if (model instanceof TreeEnsembleModel) {
      for (Object tree : (Object[]) ((TreeEnsembleModel) model).trees()) {
        model.copyValues((Params) tree, ParamMap.empty());
      }
    }
    return model;
  }

  private static Object built(Object value) throws Exception {
    if (!(value instanceof Object[])) return value;
    Object[] call = (Object[]) value, given = new Object[call.length - 1];
    for (int at = 0; at < given.length; at++) given[at] = built(call[at + 1]);
    String name = (String) call[0];
    if (name.equals("strings")) return new Features().strings((byte[]) given[0], (byte[]) given[1]);
    if (name.equals("long")) return Long.valueOf((String) given[0]);
    if (name.equals("tree")) {
      return new Trees().build((byte[]) given[0], ((Integer) given[1]).intValue(),
          ((Integer) given[2]).intValue(), (String) given[3]);
    }
    if (name.equals("array")) {
      Object array = Array.newInstance(given[0].getClass(), given.length);
      System.arraycopy(given, 0, array, 0, given.length);
      return array;
    }
    if (!name.startsWith("ml")) throw new IllegalArgumentException(name + " is not of MLlib");
    return ConstructorUtils.invokeConstructor(Class.forName(MLLIB + name), given);
  }

  protected Dataset answer(Dataset frame) {
    throw new UnsupportedOperationException("it only loads");
  }
}
