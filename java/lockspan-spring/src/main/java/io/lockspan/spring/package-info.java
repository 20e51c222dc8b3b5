/** Lockspan for Spring Boot. Start with {@link io.lockspan.spring.Locked}. */
@NullMarked
package io.lockspan.spring;

import org.jspecify.annotations.NullMarked;
