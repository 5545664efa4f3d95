package ml.dmlc.xgboost4j.java;

import java.io.File;
import java.net.URISyntaxException;
import java.nio.ByteBuffer;

/** The natives of librabit_jni.so. Each returns 0, or else XGBGetLastError says why not. */
final class XGBoostJNI {
  private static final String LIBRARY = "rabit_jni";

  static {
    File beside = new File(folderOfTheJar(), System.mapLibraryName(LIBRARY));
    if (beside.exists()) {
      System.load(beside.getAbsolutePath());
    } else {
      System.loadLibrary(LIBRARY);
    }
  }

  private XGBoostJNI() {}

  private static File folderOfTheJar() {
    try {
      return new File(XGBoostJNI.class.getProtectionDomain().getCodeSource().getLocation().toURI())
          .getParentFile();
    } catch (URISyntaxException | IllegalArgumentException notAFile) {
      return new File("/nonexistent");
    }
  }

  static native String XGBGetLastError();

  static native int RabitInit(String[] arguments);

  static native int RabitFinalize();

  static native int RabitTrackerPrint(String message);

  static native int RabitGetRank(int[] result);

  static native int RabitGetWorldSize(int[] result);

  static native int RabitVersionNumber(int[] result);

  static native int RabitAllreduce(ByteBuffer direct, int count, int type, int operation);
}
