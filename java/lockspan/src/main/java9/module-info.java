/** Distributed locks. On JDK 24 and later, run with {@code --enable-native-access=io.lockspan}. */
module io.lockspan {
  requires java.logging;
  requires static org.jspecify;

  exports io.lockspan;
  exports io.lockspan.recipes;
  exports io.lockspan.spi;
}
