"""The long mode: `python -m tests.respelling.sweep 50` models so many spellings of each program.

A spelling follows from its program and its seed, so `--only NAME --first SEED` with a count of 1 repeats one.
"""

import argparse
import sys

import pysuper
from tests.respelling.identities import respelled
from tests.respelling.programs import PROGRAMS

MOST_RATIO = 1.25  # of a spelling's modelled time to the best one's


def slow_spellings(name, seeds, target):
    """A line for each spelling that is too slow. The program as written is one of them."""
    graph = pysuper.trace(PROGRAMS[name].function, *PROGRAMS[name].specs(small=False))
    times = {"as written": pysuper.estimate(graph, target=target)}
    for seed in seeds:
        other, used = respelled(graph, seed)
        times[f"seed {seed} ({', '.join(used)})"] = pysuper.estimate(other, target=target)
    best = min(times, key=times.get)
    than = "" if times["as written"] <= 1.02 * times[best] else f" against {best}"
    return [
        f"{name}, {target}: {time / times[best]:.2f} times for {which}{than}"
        for which, time in times.items()
        if time > MOST_RATIO * times[best]
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS), metavar="NAME")
    parser.add_argument("--target", default="h100")
    options = parser.parse_args()
    slow = 0
    for name in options.only:
        for line in slow_spellings(name, range(options.first, options.first + options.count), options.target):
            print(line, flush=True)
            slow += 1
    print(
        f"{slow} of {len(options.only) * (options.count + 1)} spellings are over {MOST_RATIO} times the best"
    )
    return bool(slow)


if __name__ == "__main__":
    sys.exit(main())
