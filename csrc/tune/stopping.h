/* When a candidate has been sampled enough. Knows nothing of devices. */
#ifndef AT_TUNE_STOPPING_H
#define AT_TUNE_STOPPING_H

enum { AT_MAX_TRIAL_SAMPLES = 9 };

/* How many more samples to take, given those so far and the best time yet (or infinity). */
int at_samples_wanted(const double samples_us[], int count, double best_us);

/* How many runs one sample needs so that the clock's grain and the launch do not matter. */
int at_repeats_wanted(double run_us);

#endif
