"""Time skzinb beside the peers that are installed (Rscript on the PATH), and print Markdown tables."""

import argparse

import families
import harness
import headline
import matrix
import mixed
import scaling

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suite",
        nargs="?",
        default="headline",
        choices=[
            "headline",
            "prediction",
            "real",
            "mixed",
            "families",
            "penalties",
            "wide",
            "matrix",
            "maxima",
            "scaling",
            "dask",
        ],
    )
    parser.add_argument("--only", default="", help="run the cells whose name matches this pattern")
    parser.add_argument("--seed", type=int, default=11)
    options = parser.parse_args()
    if options.suite == "maxima":
        import maxima

        maxima.report(options.seed)
    elif options.suite in ("prediction", "real"):
        import prediction

        prediction.report(options.seed) if options.suite == "prediction" else prediction.report_speed()
    elif options.suite in ("penalties", "wide"):
        import penalties

        penalties.report_prediction(options.seed) if options.suite == "wide" else penalties.report(
            options.seed, options.only
        )
    elif options.suite in ("scaling", "dask"):
        (scaling.report if options.suite == "scaling" else scaling.out_of_core)(options.seed)
    elif options.suite == "mixed":
        mixed.report(options.seed, options.only)
    elif options.suite == "families":
        families.report(options.seed, options.only)
    elif options.suite == "matrix":
        matrix.report(options.seed, options.only)
    else:
        harness.report(headline.cells(options.seed), options.only)
