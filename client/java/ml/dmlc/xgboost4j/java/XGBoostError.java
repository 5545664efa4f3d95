package ml.dmlc.xgboost4j.java;

/** What a failed call of {@link Rabit} throws. */
public class XGBoostError extends Exception {
  private static final long serialVersionUID = 1L;

  public XGBoostError(String message) {
    super(message);
  }
}
