/**
 * Distributed mutexes, read-write locks and semaphores. Start at {@link io.lockspan.LockClient}.
 */
@NullMarked
package io.lockspan;

import org.jspecify.annotations.NullMarked;
