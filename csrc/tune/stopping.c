#include "tune/stopping.h"

#include <math.h>

int at_samples_wanted(const double samples_us[], int count, double best_us) {
    const double far_behind = 1.1; /* noise only ever adds time, and seldom this much */
    const double steady = 1.03;
    const double patience_us = 30e3;
    double fastest = INFINITY;
    double slowest = 0;
    double spent = 0;
    for (int at = 0; at < count; at++) {
        fastest = fmin(fastest, samples_us[at]);
        slowest = fmax(slowest, samples_us[at]);
        spent += samples_us[at];
    }
    if (fastest > far_behind * best_us || spent > patience_us || count >= AT_MAX_TRIAL_SAMPLES)
        return 0;
    if (count < 3)
        return 3 - count;
    return slowest > steady * fastest ? 2 : 0;
}

int at_repeats_wanted(double run_us) {
    const double long_enough_us = 25;
    const double sample_us = 100;
    return run_us >= long_enough_us ? 1 : (int)(sample_us / fmax(run_us, 2));
}
