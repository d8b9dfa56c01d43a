#include "tune/algebra.h"

#include <math.h>

/* Separate partial sums let the compiler vectorise without leave to reorder. */
static inline double dot(const double *a, const double *b, size_t count) {
    enum { WIDTH = 4 };
    double partial[WIDTH] = {0}, sum = 0;
    size_t i = 0;
    for (; i + WIDTH <= count; i += WIDTH)
        for (size_t lane = 0; lane < WIDTH; lane++)
            partial[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++)
        sum += a[i] * b[i];
    return sum + (partial[0] + partial[1]) + (partial[2] + partial[3]);
}

static inline void add_scaled(double *restrict to, double scale, const double *restrict from,
                              size_t count) {
    for (size_t i = 0; i < count; i++)
        to[i] += scale * from[i];
}

static inline void solve_lower(const double *factor, size_t size, double *x) {
    for (size_t i = 0; i < size; i++) {
        const double *row = factor + at_triangle(i);
        x[i] = (x[i] - dot(row, x, i)) / row[i];
    }
}

static inline void multiply_transposed(const double *factor, size_t size, double *x) {
    for (size_t i = 0; i < size; i++) {
        const double *row = factor + at_triangle(i);
        add_scaled(x, x[i], row, i);
        x[i] *= row[i];
    }
}

double at_dot(const double *a, const double *b, size_t count) {
    return dot(a, b, count);
}

void at_factor_row(double *factor, size_t row) {
    double *entries = factor + at_triangle(row);
    solve_lower(factor, row, entries);
    entries[row] = sqrt(fmax(entries[row] - dot(entries, entries, row), 1e-12));
}

void at_solve(const double *factor, size_t size, double *x) {
    solve_lower(factor, size, x);
    for (size_t i = size; i-- > 0;) {
        const double *row = factor + at_triangle(i);
        x[i] /= row[i];
        add_scaled(x, -x[i], row, i);
    }
}

void at_multiply_transposed(const double *factor, size_t size, double *x) {
    multiply_transposed(factor, size, x);
}

AT_VECTORISED static void invert(double *factor, size_t size, double *inverse) {
    for (size_t i = 0; i < size; i++) {
        /* Row i of L⁻¹ follows from the rows above, which are already inverted. */
        double *row = factor + at_triangle(i);
        double reciprocal = 1 / row[i];
        multiply_transposed(factor, i, row);
        for (size_t j = 0; j < i; j++)
            row[j] *= -reciprocal;
        row[i] = reciprocal;

        /* The inverse is the sum of those rows' outer products. */
        for (size_t j = 0; j <= i; j++)
            inverse[at_triangle(i) + j] = 0;
        for (size_t j = 0; j <= i; j++)
            add_scaled(inverse + at_triangle(j), row[j], row, j + 1);
    }
}

void at_invert(double *factor, size_t size, double *inverse) {
    invert(factor, size, inverse); /* some compilers clone only static functions reliably */
}
