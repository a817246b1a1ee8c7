"""The signal-to-noise ratio of one layer's output, gathered over samples."""

import math
from collections.abc import Sequence

from onnxgraft.model.files.arrays import Array

RUINED_SNR = -200.0  # dB: the floor, which stands for a NaN or an Inf on one side only, or another shape
_CHUNK = 1 << 18  # elements
_ROUNDING_SHARE = 1e-12  # of the signal, by which the noise that a screen finds may be off
# An attention mask hides with any number that is low enough, and a narrower type has to use a higher one.
_EXPECTED_MASK, _ACTUAL_MASK = -1e8, -1e3


class NoiseTally:
    """The sums of squares of the expected numbers and of their errors."""

    def __init__(self) -> None:
        self.sample_count = 0
        self._signal = self._noise = 0.0

    def add(self, expected: Array, actual: Array) -> None:
        self.sample_count += 1
        if expected.shape != actual.shape:
            self._noise = math.inf
            return
        expected, actual = expected.reshape(-1), actual.reshape(-1)
        for start in range(0, expected.size, _CHUNK):
            chunk = slice(start, start + _CHUNK)
            self._add_chunk(expected[chunk].astype("float64"), actual[chunk].astype("float64"))

    def _add_chunk(self, expected: Array, actual: Array) -> None:
        import numpy as np

        with np.errstate(all="ignore"):
            if not _EXPECTED_MASK < expected.min() <= expected.max() < math.inf:
                left_out = (expected <= _EXPECTED_MASK) & (actual <= _ACTUAL_MASK)
                left_out |= (np.isnan(expected) & np.isnan(actual)) | (
                    np.isinf(expected) & (expected == actual)
                )
                expected, actual = expected[~left_out], actual[~left_out]
            self._signal += float(np.square(expected).sum())
            self._noise += float(np.square(actual - expected).sum())

    @property
    def snr(self) -> float:
        """In dB. It is infinite if there is no error."""
        if not self._noise:
            return math.inf
        ratio = self._signal / self._noise
        return max(10 * math.log10(ratio), RUINED_SNR) if ratio > 0 else RUINED_SNR


class NoiseScreen:
    """Compares numbers with many rows of expected ones at once, to rule out those that are clearly off."""

    def __init__(self, rows: Sequence[Array]) -> None:
        import numpy as np

        self._rows = np.array(rows, "float64")
        self._rows[self._rows <= _EXPECTED_MASK] = math.nan  # a row with a NaN is never ruled out
        with np.errstate(all="ignore"):
            self._signals = np.square(self._rows).sum(axis=1)

    def find_near(self, actual: Array, snr: float) -> list[int]:
        """The positions of the rows against which a `NoiseTally` may give this SNR or more."""
        import numpy as np

        actual = actual.astype("float64")
        with np.errstate(all="ignore"):
            noises = self._signals - 2 * (self._rows @ actual) + actual @ actual
            is_far = noises > self._signals * (10 ** (-snr / 10) + _ROUNDING_SHARE)
        return list(map(int, np.flatnonzero(~is_far)))
