"""Time a job beside its peers in the same run, and check that they reach the same answer."""

import cProfile
import pstats
import re
import shutil
import subprocess
import tempfile
import time
import tracemalloc
import warnings
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

# Nobody waits for a shorter job, so where both sides are quicker there is no race.
NOTICED_SECONDS = 0.01

_R_SERVER = """
options(warn = -1)
for (name in c("splines", "MASS", "pscl", "glmmTMB", "mgcv", "sandwich", "lme4", "fixest"))
  suppressMessages(require(name, character.only = TRUE, quietly = TRUE))
try(setFixest_nthreads(0), silent = TRUE)
timed <- function(job) {
  force(job)
  start <- Sys.time()
  value <- eval(job, globalenv())
  end <- Sys.time()
  seconds <<- as.numeric(end) - as.numeric(start)
  value
}
input <- file("stdin", "r")
while (length(code <- readLines(input, 1))) {
  value <- tryCatch(suppressMessages(timed(parse(text = code))), error = function(e) NULL)
  answer <- if (is.numeric(value)) sprintf("%.12g", value[1]) else "nan"
  cat("\\nRESULT", if (is.null(value)) "nan" else seconds, answer, "\\n")
}
"""


@cache
def _r():
    if (program := shutil.which("Rscript")) is None:
        return None
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([program, "-e", _R_SERVER], text=True, **pipes)


def run_r(code):
    """Return the seconds that a line of R takes and its value; NaN if R or a package is missing, or it fails."""
    if (server := _r()) is None:
        return np.nan, np.nan
    print(code, file=server.stdin, flush=True)
    reply = next(line for line in server.stdout if line.startswith("RESULT"))
    return tuple(float(word.replace("NA", "nan")) for word in reply.split()[1:])


def send_to_r(frame, collect=True):
    """Make the frame R's ``d``, with text as factors. Before a timing, R should ``collect`` its garbage."""
    run_r(f"rm(list = setdiff(ls(), c('input', 'code', 'timed'))); {'gc();' * collect} 0")
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "d.csv"), index=False)
        run_r(f'd <- as.data.frame(data.table::fread("{path.as_posix()}", stringsAsFactors = TRUE)); 0')


def run_python(job):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        try:
            value = job()
        except ImportError:
            return np.nan, np.nan
    return time.perf_counter() - start, float(value) if isinstance(value, float) else np.nan


def measure(job, budget=0.3, hopeless=2.0):
    """Return the median seconds after a warm-up, or one run's if it took ``hopeless`` seconds, and the answer."""
    # BLAS threads spin for a while after another job's last call, on the cores that this one needs.
    time.sleep(0.12)
    run = run_r if isinstance(job, str) else run_python
    seconds, answer = run(job)
    if seconds < hopeless:
        # R compiles a function on its second call.
        seconds = min(seconds, run(job)[0])
        seconds = np.median([run(job)[0] for _ in range(int(np.clip(budget / seconds, 3, 200)))])
    return seconds, answer


def peak_megabytes(job):
    tracemalloc.start()
    run_python(job)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def top_of_profile(job):
    """Return the function with the most time of its own, on one thread."""
    profile = cProfile.Profile()
    with threadpool_limits(1):
        profile.runcall(run_python, job)
    times = {
        name: own
        for (_, _, name), (_, _, own, *_) in sorted(pstats.Stats(profile).stats.items(), key=lambda item: item[1][2])
    }
    name = max(times, key=times.get)
    short = re.sub(r"<(?:built-in )?method '?([\w.]+).*", r"\1", name).split(".")[-1]
    return f"`{short}` {times[name] / pstats.Stats(profile).total_tt:.0%}"


@dataclass
class Cell:
    """A job and its peers. Each is a callable or a line of R, whose value is a number to compare.

    ``repeat`` multiplies the peers' time, where they would loop over what we do at once. An answer
    is a log-likelihood unless ``rtol`` is given; ``compare=False`` is for a peer's nearest job.
    """

    name: str
    ours: object
    peers: dict = field(default_factory=dict)
    repeat: int = 1
    rtol: float | None = None
    compare: bool = True


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def _time_peers(cell, answer):
    """Return the peers that gave an answer, the fastest at our answer first, and the names of those that failed."""
    slack, timed, failed = 0.01 + 1e-7 * abs(answer) if cell.rtol is None else cell.rtol * abs(answer), [], []
    for name, job in cell.peers.items():
        # A peer that is far behind another needs no second run.
        best = min((own[1] for own in timed if not own[0]), default=np.inf) / cell.repeat
        try:
            seconds, value = measure(job, hopeless=min(2, 0.2 + 3 * best))
        except (ArithmeticError, RuntimeError, ValueError):
            seconds = value = np.nan
        if np.isnan(seconds) or (cell.compare and np.isfinite(answer) and not np.isfinite(value)):
            failed.append(name)
            continue
        gap = value - answer if cell.compare else np.nan
        verdict = "not compared" if np.isnan(gap) else f"no, peer {gap:+.3g}" if abs(gap) > slack else "yes"
        timed.append((abs(gap) > slack, seconds * cell.repeat, name, verdict))
    return [own[1:] for own in sorted(timed)], ", ".join(failed)


class Outcome(NamedTuple):
    seconds: float
    megabytes: float
    failed: str
    peer: str = "none"
    ratio: float = np.nan
    verdict: str = ""
    top: str = ""

    @property
    def is_noticed(self):
        return np.fmax(self.seconds, self.seconds * self.ratio) >= NOTICED_SECONDS


def _in_turns(ours, peer, rounds=5):
    """Return each job's best median of several rounds, so that no slow spell of the machine decides a close race."""
    return np.min([[measure(job, 0.04, hopeless=0.1)[0] for job in (ours, peer)] for _ in range(rounds)], axis=0)


def run(cell):
    """Time a cell and its peers. If it is near or short of 2x, time it again beside the fastest, and profile it."""
    seconds, answer = measure(cell.ours)
    megabytes = peak_megabytes(cell.ours)
    timed, failed = _time_peers(cell, answer)
    if not timed:
        return Outcome(seconds, megabytes, failed)
    theirs, peer, verdict = timed[0]
    is_race = max(seconds, theirs) >= NOTICED_SECONDS
    if is_race and cell.repeat == 1 and theirs / seconds < (2.5 if seconds < 0.4 else 1.3):
        seconds, theirs = _in_turns(cell.ours, cell.peers[peer])
    top = top_of_profile(cell.ours) if is_race and theirs < 2 * seconds else ""
    return Outcome(seconds, megabytes, failed, peer, theirs / seconds, verdict, top)


def times(ratio):
    """Format a ratio, rounding down so that no miss reads as a hit."""
    return f"{np.floor(ratio * 10) / 10:.1f}x" if ratio < 10 else f"{int(ratio)}x"


def report(cells, only=""):
    """Print a Markdown table with one row for each cell."""
    print("| Job | skzinb | Peak MB | Fastest peer | Ratio | Same answer | Failed | Top of profile, under 2x |")
    print("|:--|--:|--:|:--|--:|:--|:--|:--|")
    for cell in (cell for cell in cells if re.search(only, cell.name)):
        own = run(cell)
        peer = (f"{own.peer} {duration(own.ratio * own.seconds)}", times(own.ratio)) if own.verdict else ("none", "")
        row = cell.name, duration(own.seconds), f"{own.megabytes:,.1f}", *peer, own.verdict, own.failed, own.top
        print("|", " | ".join(row), "|", flush=True)
