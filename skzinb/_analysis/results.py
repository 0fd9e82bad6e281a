"""What tests return."""

from dataclasses import dataclass

import numpy as np

from skzinb._core import Array
from skzinb._core.options import public
from skzinb._report.formats import Page, Report, Section, number
from skzinb.exceptions import ResamplingWarning, _warn


@public
@dataclass(frozen=True, repr=False, eq=False)
class HypothesisTest(Report):
    """The result of a test. It prints and exports like a summary.

    Attributes
    ----------
    hypothesis : str
        The null hypothesis, in words.
    method : str
        The statistic and its reference distribution.
    statistic, pvalue : float
    df : float or None
        Degrees of freedom of a χ² or the numerator of an F.
    null_distribution : ndarray or None
        The statistic in each resample, NaN where the refit failed.
    """

    hypothesis: str
    method: str
    statistic: float
    pvalue: float
    df: float | None = None
    null_distribution: Array | None = None

    @property
    def n_failed(self) -> int:
        """How many refits failed. Each counts as at least as extreme as the data."""
        return 0 if self.null_distribution is None else int(np.isnan(self.null_distribution).sum())

    def _page(self) -> Page:
        rows = [["statistic", number(self.statistic)]] + ([] if self.df is None else [["df", f"{self.df:.4g}"]])
        rows.append(["p-value", f"{self.pvalue:.3g}"])
        if self.null_distribution is not None:
            rows += [["resamples", str(len(self.null_distribution))], ["failed refits", str(self.n_failed)]]
        return Page(f"H0: {self.hypothesis}", [Section([self.method, ""], rows)], [])


def resampling_test(hypothesis: str, method: str, statistic: float, null: Array) -> HypothesisTest:
    """Compare a statistic with its resampled values."""
    pvalue = (1 + np.count_nonzero(~(null < statistic - 1e-9 * abs(statistic)))) / (1 + len(null))
    result = HypothesisTest(hypothesis, method, float(statistic), float(pvalue), None, null)
    if result.n_failed:
        _warn(
            f"{result.n_failed} of {len(null)} refits failed. They count as at least as extreme as the data, so the "
            "p-value may be too large. A simpler model or fewer knots usually helps.",
            ResamplingWarning,
        )
    return result
