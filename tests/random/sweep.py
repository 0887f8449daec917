"""The long mode: `python -m tests.random.sweep 2000` checks that many programs, and goes on past failures.

A program follows from its seed, so `--first SEED` with a count of 1 repeats a failure.
"""

import argparse
import multiprocessing
import random
import signal
import sys
import traceback

import pysuper
from tests.random.gathered import check_grouped, program_with_gathered_products
from tests.random.gradients import check_gradients
from tests.random.oracle import check
from tests.random.programs import MOST_STATEMENTS, program_from, program_with_a_loop

TARGETS = ["a100", "h100", "a100", "l4"]
LOOP_EVERY, GATHERED_EVERY = 9, 7  # of the seeds; they share no factor with the number of targets
MOST_SECONDS = 90  # of processor time


def failure_of(program, target, check):
    try:
        check(program, target)
    except AssertionError as error:
        return str(error)
    except Exception:
        return traceback.format_exc(limit=-3)
    return None


def report(seed, program, check):
    """Prints the shortest part of the program that fails, if it does, and then exits with 1."""
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    target = TARGETS[seed % len(TARGETS)]
    if not (failure := failure_of(program, target, check)):
        return
    for part in sorted(
        (program.returning(each.name) for each in program.statements), key=lambda p: len(p.statements)
    ):
        if part != program and (earlier := failure_of(part, target, check)):
            program, failure = part, earlier
            break
    print(f"# seed {seed}, {target}: {failure}\n{program!r}\n", flush=True)
    sys.exit(1)


def passes(seed, program, check):
    """In a process of its own, so that a crash or a hang is a failure like any other."""
    process = multiprocessing.get_context("fork").Process(target=report, args=(seed, program, check))
    process.start()
    process.join()
    if process.exitcode not in (0, 1):
        cause = "no end" if process.exitcode == -signal.SIGPROF else f"exit code {process.exitcode}"
        print(f"# seed {seed}: {cause}\n{program!r}\n", flush=True)
    return process.exitcode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, metavar="SEED")
    parser.add_argument("--statements", type=int, default=MOST_STATEMENTS, help="the most in a program")
    parser.add_argument("--gradients", action="store_true", help="check each program's gradients instead")
    options = parser.parse_args()
    checking = check_gradients if options.gradients else check
    pysuper.superoptimize(abs, pysuper.spec(1, "float16"), cache=False)  # loads the compiler, once for all
    passed = 0
    for done, seed in enumerate(range(options.first, options.first + options.count), 1):
        rng = random.Random(seed)
        if seed % LOOP_EVERY == 0:
            passed += passes(seed, program_with_a_loop(rng), checking)
        elif seed % GATHERED_EVERY == 0 and not options.gradients:
            passed += passes(seed, program_with_gathered_products(rng), check_grouped)
        else:
            passed += passes(seed, program_from(rng, options.statements), checking)
        if done % 50 == 0 or done == options.count:
            print(f"{passed} of {done} programs pass", flush=True)
    return int(passed < options.count)


if __name__ == "__main__":
    sys.exit(main())
