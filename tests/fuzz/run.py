"""Fuzzes one target with libFuzzer, through atheris. `.ci/sanitized --fuzz` runs this."""

import random
import sys

import atheris

with atheris.instrument_imports(include=["pysuper"]):
    from fuzz.mutation import mutated
    from fuzz.targets import TARGETS


def mutate(data, most, seed):
    chance = random.Random(seed)
    return atheris.Mutate(data, most) if chance.random() < 0.25 else mutated(data, chance)[:most]


if __name__ == "__main__":
    target, seconds, *flags = sys.argv[1:]
    limits = [f"-max_total_time={seconds}", "-timeout=30", "-rss_limit_mb=3072", "-max_len=32768"]
    options = [sys.argv[0], f"corpus/{target}", *limits, "-print_final_stats=1", *flags]
    atheris.Setup(options, TARGETS[target], custom_mutator=mutate)
    atheris.Fuzz()
