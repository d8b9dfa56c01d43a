/* The little linear algebra that a Gaussian process needs. */
#ifndef AT_TUNE_ALGEBRA_H
#define AT_TUNE_ALGEBRA_H

#include <stddef.h>
#include <stdlib.h>

/* Also compiles a function for wider vectors; the loader picks. Both give the same bits. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define AT_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define AT_VECTORISED
#endif

/* Triangular and symmetric matrices are stored as the rows of their lower half, one after the
 * other, so they grow without moving. This is where a row starts, and the size of `row` rows. */
static inline size_t at_triangle(size_t row) {
    return row * (row + 1) / 2;
}

double at_dot(const double *a, const double *b, size_t count);

/* Turns row `row` of a positive definite matrix into that of its Cholesky factor L, in place.
 * The rows above must be done. */
void at_factor_row(double *factor, size_t row);

/* Replaces x by the solution of L Lᵀ solution = x. */
void at_solve(const double *factor, size_t size, double *x);

/* Replaces x by Lᵀ x. */
void at_multiply_transposed(const double *factor, size_t size, double *x);

/* Writes the inverse of L Lᵀ, and destroys L. */
void at_invert(double *factor, size_t size, double *inverse);

#endif
