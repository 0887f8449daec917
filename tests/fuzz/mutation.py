"""Changes text by whole words and lines, so that most mutants get past the lexer."""

import re

WORD = re.compile(rb"(-?\d+|\.?[A-Za-z_%$][\w$]*|[^\w\s])")
EDGES = [str(sign * 2**bits + by).encode() for bits in (0, 3, 5, 8, 16, 31, 32, 62, 63, 64)
         for by in (-1, 0) for sign in (1, -1)]  # fmt: skip


def mutated(data, random):
    if random.random() < 0.3:
        lines = data.split(b"\n")
        line = lines[random.randrange(len(lines))]
        place = random.randrange(len(lines))
        lines[place : place + random.randrange(2)] = [line] * random.randrange(2)
        return b"\n".join(lines)
    parts = WORD.split(data)
    words = parts[1::2] or [b""]
    place = random.randrange(len(words))
    if words[place].lstrip(b"-").isdigit() and random.random() < 0.6:
        word = random.choice(EDGES)
    else:
        alike = [each for each in words if _kind(each) == _kind(words[place])]
        word = random.choice(alike if random.random() < 0.9 else [*words, b"null", b"1.5", b"[]", b""])
    parts[2 * place + 1 : 2 * place + 2] = [word]
    return b"".join(parts)


def _kind(word):
    return "number" if word[:1].isdigit() else "name" if word[:1].isalpha() else word[:1]
