"""Writes images of dashed paths, after Linsley et al.'s Pathfinder (2018): do the two dots lie on one path?

    python benchmarks/paths.py paths.npz [--dashes 14]
    python benchmarks/paths.py mixed.npz --dashes 8 26

Two paths start near each other, among shorter ones. One dot marks a start, and the other a far end. Dots of one path
would lie closer on average, so images are kept in pairs of the two classes with the same length and about the
same dots. The script then prints what can be told from the dots alone, which should be 50%.

These are our own images: a score on them cannot be compared with Long Range Arena's.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numba
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score

SIDE = 128
DASH, GAP, POINTS_IN_A_DASH = 5.0, 2.5, 11
CLEARANCE, MARGIN = 4.25, 4  # from other dashes, and from the edge
STARTS_APART, SHORT_PATHS, TRIES = 20, 8, 12
PLACE_STEP, DISTANCE_STEP = 12, 4


class Sample(NamedTuple):
    image: np.ndarray
    dots: np.ndarray  # [start or end, row or column]
    dashes: int
    is_connected: bool


@numba.njit
def _is_free(owners, dash, y, x):
    """Whether a point of dash number `dash` keeps clear of all dashes but itself and the one before."""
    if min(y, x) < MARGIN or max(y, x) > SIDE - 1 - MARGIN:
        return False
    for row in range(round(y) - MARGIN, round(y) + MARGIN + 1):
        for column in range(round(x) - MARGIN, round(x) + MARGIN + 1):
            owner = owners[row, column]
            if owner and owner != dash and owner != dash - 1 and np.hypot(row - y, column - x) < CLEARANCE:
                return False
    return True


@numba.njit
def _stamp(image, y, x, radius, brightness):
    for row in range(max(0, int(y - radius)), min(SIDE, int(y + radius) + 2)):
        for column in range(max(0, int(x - radius)), min(SIDE, int(x + radius) + 2)):
            cover = min(1.0, radius - np.hypot(row - y, column - x))
            image[row, column] = max(image[row, column], brightness * cover)


@numba.njit
def _next_dash(random, owners, dash, tip, heading, gap, points):
    """Fills `points`, and returns the new heading; NaN if there is no room."""
    for _ in range(TRIES):
        turned, fits = heading + np.arcsin(random.uniform(-1, 1)) / 1.8, True
        for number in range(POINTS_IN_A_DASH):
            along = gap + number * DASH / (POINTS_IN_A_DASH - 1)
            y, x = tip[0] + along * np.sin(turned), tip[1] + along * np.cos(turned)
            points[number, 0], points[number, 1] = y, x
            fits = fits and (number % 2 == 1 or _is_free(owners, dash, y, x))
        if fits:
            return turned
    return np.nan


@numba.njit
def _draw_path(random, image, owners, path, start, dashes):
    """Returns the far end; NaN, with nothing drawn, if the path runs out of room."""
    heading, tip, points = random.uniform(0, 2 * np.pi), start, np.zeros((dashes, POINTS_IN_A_DASH, 2))
    for dash in range(dashes):
        number = 1000 * (path + 1) + dash
        heading = _next_dash(random, owners, number, tip, heading, GAP if dash else 0.0, points[dash])
        if np.isnan(heading):
            for y, x in points[:dash].reshape(-1, 2):
                owners[round(y), round(x)] = 0
            return np.full(2, np.nan)
        tip = points[dash, -1]
        for y, x in points[dash]:
            owners[round(y), round(x)] = number
    for y, x in points.reshape(-1, 2):
        _stamp(image, y, x, 1.25, 0.8)
    return tip


@numba.njit
def _draw(random, dashes, is_connected):
    starts, ends = np.zeros((2, 2)), np.full((2, 2), np.nan)
    image, owners = np.zeros((SIDE, SIDE), np.float32), np.zeros((SIDE, SIDE), np.int16)
    while np.isnan(ends).any():
        image[:], owners[:] = 0, 0
        angle = random.uniform(0, 2 * np.pi)
        starts[0] = random.uniform(2 * STARTS_APART, SIDE - 2 * STARTS_APART, 2)
        starts[1] = starts[0] + STARTS_APART * np.array([np.sin(angle), np.cos(angle)])
        for path in range(2):
            ends[path] = _draw_path(random, image, owners, path, starts[path], dashes)
    drawn = 0
    for _ in range(10 * SHORT_PATHS):
        if drawn < SHORT_PATHS:
            start = random.uniform(MARGIN, SIDE - 1 - MARGIN, 2)
            drawn += not np.isnan(_draw_path(random, image, owners, 2 + drawn, start, max(1, dashes // 3))[0])
    marked = random.integers(0, 2)
    dots = np.stack((starts[marked], ends[marked if is_connected else 1 - marked]))
    for y, x in dots:
        _stamp(image, y, x, 3.5, 1.0)
    return (image * 255).astype(np.uint8), dots


def _layout(dots: np.ndarray) -> tuple[float, ...]:
    """Roughly where the dots are and how far apart, up to the square's symmetries."""
    dots = dots - (SIDE - 1) / 2
    dots = (dots * np.sign(dots[1]))[:, np.argsort(np.abs(dots[1]))]
    return *(dots // PLACE_STEP).flat, np.hypot(*(dots[0] - dots[1])) // DISTANCE_STEP


def matched_pairs(random: np.random.Generator, dashes: int) -> Iterator[tuple[Sample, Sample]]:
    waiting = defaultdict(list)
    while True:
        is_connected = bool(random.integers(2))
        sample = Sample(*_draw(random, dashes, is_connected), dashes, is_connected)
        layout = _layout(sample.dots)
        if waiting[layout, not is_connected]:
            yield sample, waiting[layout, not is_connected].pop()
        else:
            waiting[layout, is_connected].append(sample)


def make(count: int, lengths: range, seed: int | list[int]) -> list[Sample]:
    """An even `count` of images in a random order, with every length as often as another."""
    random = np.random.default_rng(seed)
    sources = [matched_pairs(random, dashes) for dashes in lengths]
    samples = [sample for pair in range(count // 2) for sample in next(sources[pair % len(sources)])]
    return [samples[number] for number in random.permutation(len(samples))]


def accuracy_from_dots(samples: list[Sample]) -> float:
    """Of boosted trees that are told where the dots are, which is the start, and how long the paths are."""
    dots = np.stack([each.dots for each in samples])
    apart, dashes = np.abs(dots[:, 0] - dots[:, 1]), [each.dashes for each in samples]
    known = np.column_stack([dots.reshape(-1, 4), apart, np.hypot(*apart.T), dashes])
    trees = HistGradientBoostingClassifier(random_state=0)
    return cross_val_score(trees, known, [each.is_connected for each in samples]).mean()


def write(path: Path, lengths: range, train: int = 20_000, test: int = 2000, seed: int = 0) -> list[Sample]:
    parts = {"train": make(train, lengths, [seed, 0]), "test": make(test, lengths, [seed, 1])}
    images = {f"x_{name}": np.stack([each.image for each in part]) for name, part in parts.items()}
    labels = {f"y_{name}": np.array([int(each.is_connected) for each in part]) for name, part in parts.items()}
    np.savez(path, **images, **labels)
    return parts["train"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--dashes", type=int, nargs="+", default=[14], help="one length, or the least and the most")
    parser.add_argument("--train", type=int, default=20_000)
    parser.add_argument("--test", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    if not 1 <= min(given.dashes) <= max(given.dashes) <= 30:
        parser.error("paths of 1 to 30 dashes fit")
    written = write(given.out, range(min(given.dashes), max(given.dashes) + 1), given.train, given.test, given.seed)
    print(f"From the dots alone: {accuracy_from_dots(written):.1%}")
