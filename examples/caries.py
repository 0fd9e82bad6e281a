"""Does caries rise with sugar intake in the same way at ages 2-3 and 4-5?

Without a file it runs on simulated data. A CSV needs the columns dft, age_years, poverty_ratio and
sugar_g; for --survey also stratum, psu and wt_diet_2yr, as in NHANES. If it has n_primary, the
number of primary teeth, the ZINB is compared with a model that cannot pass that number.
"""

import argparse
import csv
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import skzinb as sz
from skzinb.plotting import CurveDisplay, NullDistributionDisplay

DESIGN = {"strata": "stratum", "cluster": "psu", "weights": "wt_diet_2yr"}


def read_children(options):
    data = pd.read_csv(
        options.csv,
        sep=options.sep,
        engine="python",
        decimal=options.decimal,
        encoding=options.encoding,
        skipinitialspace=True,
    )
    data.columns = data.columns.str.strip().str.lower()
    needed = ["dft", "age_years", "poverty_ratio", "sugar_g", *(DESIGN.values() if options.survey else ())]
    if absent := [name for name in needed if name not in data]:
        raise ValueError(
            f"The first line has no column {', '.join(absent)}; it reads {list(data.columns)[:3]}. It must be the "
            "header: remove any title above it, or name the separator with --sep."
        )
    data = data[[*needed, *data.columns.intersection(["n_primary"])]].dropna(how="all")
    for name, column in data.items():
        if len(text := column[column.notna() & pd.to_numeric(column, errors="coerce").isna()]):
            raise ValueError(
                f"Column {name!r} holds the text {text.iloc[0]!r} in data row {text.index[0] + 1}. Leave missing "
                "values empty, remove units and notes, and pass --decimal , for decimal commas."
            )
    data = data.apply(pd.to_numeric)
    # A child without an age is not known to be out of range, so is counted as incomplete.
    eligible = ~((data["age_years"] < 2) | (data["age_years"] >= 6))
    analysed = eligible & data[needed].notna().all(axis=1)
    print(f"{analysed.sum()} children aged 2-5; {(eligible & ~analysed).sum()} more are left out for missing values.")
    data["age_group"] = np.where(data["age_years"] >= 4, "4-5", "2-3")
    if not options.survey:
        return data[analysed], data.loc[analysed, "dft"]
    # The other children stay, with no weight, so that every sampling unit is counted.
    data["wt_diet_2yr"] = data["wt_diet_2yr"].where(analysed, 0)
    data["sugar_g"] = data["sugar_g"].where(analysed, data.loc[analysed, "sugar_g"].median())
    return data, data["dft"].where(analysed, 0)


def compare_with_bounded(zinb, X, y, sugar, resamples):
    """Set the ZINB beside the zero-inflated beta-binomial of the same terms, on the children whose teeth are known."""
    known = None if X["n_primary"].notna().all() else X["n_primary"].notna().astype(int)
    bounded = clone(zinb).set_params(family="betabinomial", trials="n_primary").fit(X, y, known)
    table = sz.compare_models({"ZINB": clone(zinb), "bounded": bounded}, X, y, cv=None, sample_weight=known)
    print("", table[["loglik", "df", "aic"]].round(1), "", bounded.summary(exponentiate=True), "", sep="\n")
    test = sz.curve_equality_test(bounded, X, y, sugar, n_resamples=resamples, random_state=0, sample_weight=known)
    print(f"In the bounded model, H0: {test.hypothesis}. p = {test.pvalue:.3f}")


def analyse(options):
    if options.csv:
        (X, y), sugar, covariates = read_children(options), "sugar_g", "poverty_ratio"
    else:
        print("These data are simulated.")
        (X, y), sugar, covariates = sz.datasets.make_caries(2000, random_state=0), "sugar", "hygiene + employed"
    design = {"cov_type": "survey", **DESIGN} if options.survey else {}
    model = sz.ZINBMarginalRegressor(f"{covariates} + spline({sugar}, by=age_group)", degree=2, **design)
    search = GridSearchCV(
        model, {"n_knots": [2, 3, 4, 6]}, scoring=sz.neg_aic_scorer, cv=sz.InSample(), error_score="raise"
    )
    search.fit(X, y)
    for knots, score in zip(search.cv_results_["param_n_knots"], search.cv_results_["mean_test_score"], strict=True):
        print(f"{knots} knots: AIC {-score:.2f}")
    print("", search.best_estimator_.summary(exponentiate=True), "", sep="\n")

    # A survey's AIC is design-based, which resamples do not repeat.
    tested = search.best_estimator_ if options.survey else search
    for parallel in (False, True):
        test = sz.curve_equality_test(
            tested, X, y, sugar, up_to_constant=parallel, n_resamples=options.resamples, random_state=0
        )
        print(f"H0: {test.hypothesis}. p = {test.pvalue:.3f}")

    figure, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")
    grid = np.linspace(*X[sugar].quantile([0.01, 0.99]), 100)
    CurveDisplay.from_estimator(search, X, sugar, scale="response", grid=grid, ax=axes[0, 0])
    CurveDisplay.from_estimator(search, X, sugar, part="zero", scale="response", grid=grid, ax=axes[0, 1])
    CurveDisplay.from_estimator(search, X, sugar, difference=True, grid=grid, ax=axes[1, 0])
    NullDistributionDisplay.from_result(test, ax=axes[1, 1]).ax_.set_title("Are the curves parallel?", fontsize=10)
    figure.savefig(options.output, dpi=130)
    print("Saved", options.output)
    if "n_primary" in X:
        compare_with_bounded(search.best_estimator_, X, y, sugar, options.resamples)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", nargs="?")
    parser.add_argument("--sep", help="by default pandas reads it off the first line")
    parser.add_argument("--decimal", default=".")
    parser.add_argument("--encoding", default="utf-8-sig")
    parser.add_argument("--survey", action="store_true", help="use the survey design")
    parser.add_argument("--resamples", type=int, default=499)
    parser.add_argument("--output", default="caries.png")
    arguments = parser.parse_args()
    if arguments.survey and not arguments.csv:
        parser.error("--survey needs a CSV")
    try:
        analyse(arguments)
    except UnicodeError:
        sys.exit(f"{arguments.csv} is not {arguments.encoding} text. Save it as CSV UTF-8, or pass --encoding.")
    except (pd.errors.ParserError, csv.Error) as error:
        sys.exit(f"{str(error).strip()}. Remove any title or notes, or name the separator with --sep.")
    except (OSError, ValueError) as error:
        sys.exit(str(error))
