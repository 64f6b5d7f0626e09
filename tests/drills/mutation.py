"""Seeded variations of well-formed inputs. `FUZZ_SEED` gives others, and `FUZZ_SCALE` more."""

import os
import random
import re
import time
from contextlib import contextmanager

SEED = int(os.environ.get("FUZZ_SEED", 1))
SCALE = float(os.environ.get("FUZZ_SCALE", 1))
MOST_CPU_SECONDS = 1

TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*"|\w+|\s+|.', re.DOTALL)
VALUE = re.compile(r'"[^"\n]*"|\[[^\[\]]*\]|\{[^{}]*\}|\b[\d.]+\b|true|(?<=: ).+')
ODD_VALUES = [
    *("null", "true", "0", "-1", "1.5", "1e999", "9" * 30, "[]", "{}", "[1]", "[[]]", "[{}]"),
    *('""', '" "', '"."', '"../.."', '"/"', '"@"', '"*"', '"!"', '"["', '"${"', '"é😀"'),
    *(r'"\u0000"', r'"\ud800"', r'"\n"', '{"a": null}', '{"a": []}', "{a = 1}", '["", "!"]'),
]
ODD_TOKENS = [
    *ODD_VALUES,
    *"\"'\\\n\r\t\0 #$@*?:=,.-<>()[]{}&|!%/²\ufeff\u2028",
    "${",
    "<<",
    "9" * 5000,
]


def mutated(dice, text):
    for _ in range(dice.choice([1, 1, 1, 2, 3, 6])):
        values = list(VALUE.finditer(text))
        if values and dice.random() < 0.5:  # keeps the syntax whole, and so reaches what is behind
            found = dice.choice(values)
            text = text[: found.start()] + dice.choice(ODD_VALUES) + text[found.end() :]
            continue
        tokens = TOKEN.findall(text) or [""]
        start = dice.randrange(len(tokens))
        end = start + dice.choice([0, 1, 1, 2, 5, 30])
        span = tokens[start:end]
        repeated = "".join(span)[:20] * 300
        choices = [[], span * 2, [dice.choice(tokens)], [dice.choice(ODD_TOKENS)]]
        tokens[start:end] = [repeated] if dice.random() < 0.03 else dice.choice(choices)
        text = "".join(tokens)
    return text


def variations(samples, count):
    dice = random.Random(SEED)
    for _ in range(int(count * SCALE)):
        yield mutated(dice, dice.choice(samples))


@contextmanager
def trying(text):
    """Names the input that fails, or that takes too long."""
    began = time.process_time()
    try:
        yield
        assert time.process_time() - began < MOST_CPU_SECONDS, "too slow"
    except Exception as error:
        error.add_note(f"FUZZ_SEED={SEED}, input: {text!r:.3000}")
        raise
