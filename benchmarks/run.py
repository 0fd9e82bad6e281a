"""Time skzinb beside the peers that are installed (Rscript on the PATH), and print Markdown tables."""

import argparse
from importlib import import_module

import harness
import headline

# A suite's module and function. Only the chosen module is imported, since each needs its own peers.
WHOLE = {
    "prediction": ("prediction", "report"),
    "wide": ("penalties", "report_prediction"),
    "shapes": ("smooths", "report_shapes"),
    "maxima": ("maxima", "report"),
    "scaling": ("scaling", "report"),
    "dask": ("scaling", "out_of_core"),
}
IN_CELLS = "mixed", "families", "penalties", "smooths", "matrix"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", default="headline", choices=["headline", "real", *IN_CELLS, *WHOLE])
    parser.add_argument("--only", default="", help="run the cells whose name matches this pattern")
    parser.add_argument("--seed", type=int, default=11)
    options = parser.parse_args()
    if options.suite in WHOLE:
        module, function = WHOLE[options.suite]
        getattr(import_module(module), function)(options.seed)
    elif options.suite in IN_CELLS:
        import_module(options.suite).report(options.seed, options.only)
    elif options.suite == "real":
        import_module("prediction").report_speed()
    else:
        harness.report(headline.cells(options.seed), options.only)
