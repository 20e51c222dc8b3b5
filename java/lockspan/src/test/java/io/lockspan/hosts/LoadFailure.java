package io.lockspan.hosts;

import io.lockspan.LockClient;

/** Prints why the native library cannot be loaded. */
public final class LoadFailure {
  public static void main(String[] arguments) {
    try (LockClient client = LockClient.connect("memory://")) {
      System.out.println("loaded");
    } catch (UnsatisfiedLinkError failure) {
      System.out.println(failure.getMessage());
    }
  }
}
