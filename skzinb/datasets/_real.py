"""The data sets that ship with the package."""

from importlib.resources import files
from typing import Any

import pandas as pd


def _load(name: str, response: str, split: bool) -> Any:
    with files(__package__).joinpath(name).open("rb") as file:
        frame = pd.read_csv(file)
    return (frame.drop(columns=response), frame[response]) if split else frame


def load_nmes(*, return_X_y: bool = False) -> Any:
    """Load the physician visits of 4,406 Americans aged 66 and over.

    ``visits`` counts office visits, ``age`` is in decades and ``income`` in USD 10,000. ``nvisits``,
    ``ovisits``, ``novisits``, ``emergency`` and ``hospital`` count other kinds of care.

    Parameters
    ----------
    return_X_y : bool, default=False
        Return the other columns and ``visits`` instead of one frame.

    Returns
    -------
    DataFrame, or a tuple of a DataFrame and a Series

    References
    ----------
    US National Medical Expenditure Survey 1987-88, as in the R package AER. Deb, P. and Trivedi,
    P. K. (1997). Demand for medical care by the elderly: a finite mixture approach. Journal of
    Applied Econometrics 12, 313-336.
    """
    return _load("nmes1988.csv", "visits", return_X_y)


def load_cd4(*, return_X_y: bool = False) -> Any:
    """Load 1,817 CD4 percentages of 283 men after HIV infection.

    ``id`` is the man and ``time`` the years since infection. ``smoke``, ``age`` and ``precd4``, the
    percentage before infection, are baseline covariates.

    Parameters
    ----------
    return_X_y : bool, default=False
        Return the other columns and ``cd4`` instead of one frame.

    Returns
    -------
    DataFrame, or a tuple of a DataFrame and a Series

    References
    ----------
    MACS Public Use Data Set Release PO4, as in the R package timereg. Kaslow, R. A. et al. (1987).
    The Multicenter AIDS Cohort Study. American Journal of Epidemiology 126, 310-318.
    """
    return _load("cd4.csv", "cd4", return_X_y)
