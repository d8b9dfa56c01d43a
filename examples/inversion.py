"""Full-waveform inversion: recovers the speed of sound in a medium from waves that have crossed it.

Sources on a ring fire in turn, and receivers on the same ring record the pressure. The gradient of
the misfit, through every time step, says how to change the speed in each cell.

    python examples/inversion.py [picture.png]
"""

import sys
from typing import NamedTuple

import numpy as np

import autotune as at

PERIOD = 24  # of the pulse, in steps


class Survey(NamedTuple):
    sources: np.ndarray
    """The row and the column of each."""
    receivers: np.ndarray
    pulse: np.ndarray
    damping: np.ndarray
    """Absorbs the waves near the edges."""


@at.kernel
def record(speed, survey):
    """The pressure at each step, for each source and receiver. Speeds are in cells a step."""
    sources, receivers, pulse, damping = survey
    u = np.zeros((len(sources), *speed.shape), speed.dtype)
    old = np.zeros_like(u)
    traces = np.empty((len(pulse), len(sources), len(receivers)), speed.dtype)
    for t in range(len(pulse)):
        for s, i, j in at.grid(u, halo=(0, 1, 1)):
            lap = u[s, i - 1, j] + u[s, i + 1, j] + u[s, i, j - 1] + u[s, i, j + 1] - 4 * u[s, i, j]
            change = damping[i, j] * (u[s, i, j] - old[s, i, j])
            old[s, i, j] = u[s, i, j] + change + speed[i, j] ** 2 * lap
        for s in at.grid(len(sources)):
            old[s, sources[s, 0], sources[s, 1]] += pulse[t]
        old, u = u, old
        traces[t] = u[:, receivers[:, 0], receivers[:, 1]]
    return traces


def misfit(speed, survey, observed):
    """Half the squared error of the traces, and its gradient."""
    (traces,), pullback = at.vjp(record, speed, survey)
    error = traces - observed
    return 0.5 * float((error**2).sum()), pullback(error)[0]


def invert(speed, survey, observed, iterations):
    """Limited-memory BFGS. Gives the speed, and the misfit after each iteration."""
    loss, gradient = misfit(speed, survey, observed)
    losses, history = [loss], []
    for _ in range(iterations):
        step, weights = gradient, []
        for s, y in reversed(history):
            weights.append(np.vdot(s, step) / np.vdot(s, y))
            step = step - weights[-1] * y
        s, y = history[-1] if history else (gradient, gradient * abs(gradient).max() / 0.01)
        step = step * (np.vdot(s, y) / np.vdot(y, y))
        for (s, y), weight in zip(history, reversed(weights), strict=True):
            step = step + (weight - np.vdot(y, step) / np.vdot(s, y)) * s
        while not (tried := misfit(speed - step, survey, observed))[0] <= loss:
            step = step / 2
        if np.vdot(step, gradient - tried[1]) > 0:
            history = [*history[-9:], (-step, tried[1] - gradient)]
        speed, (loss, gradient) = speed - step, tried
        losses.append(loss)
    return speed, losses


def experiment(n, sources):
    """The true speed on n by n cells, a first guess, and a survey."""
    x, y = np.mgrid[-1 : 1 : n * 1j, -1 : 1 : n * 1j]
    guess = np.full((n, n), 0.5, "float32")
    slow = np.hypot(x + 0.2, y + 0.2) < 0.2
    fast = (abs(x - 0.25) < 0.1) & (abs(y - 0.1) < 0.3)
    truth = (guess - 0.04 * slow + 0.04 * fast).astype("float32")

    def ring(count):
        angles = 2 * np.pi * np.arange(count) / count
        return (n / 2 + 0.35 * n * np.stack([np.cos(angles), np.sin(angles)], 1)).astype("int32")

    phase = np.pi * (np.arange(2 * n + 2 * PERIOD) / PERIOD - 1)
    pulse = (1 - 2 * phase**2) * np.exp(-(phase**2))
    damping = 1 - 4 * np.maximum(np.maximum(abs(x), abs(y)) - 0.75, 0) ** 2
    survey = Survey(ring(sources), ring(6 * sources), pulse.astype("f4"), damping.astype("f4"))
    return truth, guess, survey


def draw(truth, found, losses, path):
    import matplotlib.pyplot as plt

    figure, (*maps, curve) = plt.subplots(1, 3, figsize=(9, 2.7), layout="constrained")
    for axes, speed, title in zip(maps, (truth, found), ("True speed", "Recovered"), strict=True):
        image = axes.imshow(speed, cmap="RdBu_r", vmin=0.45, vmax=0.55)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=maps, label="cells a step")
    curve.semilogy(np.divide(losses, losses[0]))
    curve.set(title="Misfit", xlabel="iteration")
    figure.savefig(path, dpi=100)


def main():
    truth, guess, survey = experiment(96, 8)
    found, losses = invert(guess, survey, record(truth, survey), 30)
    error = np.linalg.norm(found - truth) / np.linalg.norm(guess - truth)
    print(f"The misfit fell to {losses[-1] / losses[0]:.1e} of its start, the error to {error:.0%}")
    if sys.argv[1:]:
        draw(truth, found, losses, sys.argv[1])


if __name__ == "__main__":
    main()
