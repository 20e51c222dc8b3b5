/**
 * Locks with the methods and ownership rules of Apache Curator's, on any store and without Curator.
 */
@NullMarked
package io.lockspan.recipes;

import org.jspecify.annotations.NullMarked;
