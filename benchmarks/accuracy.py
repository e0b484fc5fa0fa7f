"""HyperLogLog's error from 1 to 10^8 values: python benchmarks/accuracy.py PICTURE.png

Each trial hashes its own range of integers, so the run is the same every time.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import sparksketch as ss

TRIALS = 300
STEP = 1 << 20
COUNTS = np.unique(np.round(np.logspace(0, 8, 49)).astype(np.int64))
THEORY = 104 / 128  # per cent, at precision 14


def trial(number):
    sketch, done = ss.HyperLogLog(), 0
    for count in COUNTS:
        for start in range(done, count, STEP):
            sketch.update(np.arange(start, min(start + STEP, count)) + (number << 32))
        done, (lower, upper) = count, sketch.bounds()
        yield 100 * (sketch.estimate() / count - 1), 100 * (lower <= count <= upper)


def main(picture):
    errors, covered = np.array([list(trial(number)) for number in range(TRIALS)]).T
    bias, spread, cover = errors.mean(1), np.sqrt((errors**2).mean(1)), covered.mean(1)
    dense = COUNTS > 1536
    print(f"largest bias {abs(bias).max():.3f}%, largest error {spread.max():.3f}%")
    print(f"dense cover: mean {cover[dense].mean():.1f}%, least {cover[dense].min():.1f}%")
    figure, (top, bottom) = plt.subplots(
        2, sharex=True, figsize=(8, 5), height_ratios=[2, 1], layout="constrained"
    )
    top.semilogx(COUNTS, spread, label="root mean square error")
    top.semilogx(COUNTS, bias, label="bias")
    top.axhline(THEORY, color="grey", linestyle="--", label="1.04 / √m")
    top.set(ylabel="% of the true count", title=f"Precision 14, {TRIALS} trials")
    top.legend(loc="center left")
    bottom.semilogx(COUNTS, cover, color="tab:green")
    bottom.axhline(95, color="grey", linestyle="--")
    bottom.set(xlabel="distinct values", ylabel="% within the bounds", ylim=(90, 100.5))
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
