/** Redisson's locks on Lockspan. Start at {@link io.lockspan.redisson.LockspanRedisson}. */
@NullMarked
package io.lockspan.redisson;

import org.jspecify.annotations.NullMarked;
