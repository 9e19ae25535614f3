"""Seeded random text that leans on the places where tokenizers differ."""

import random

# Characters from Unicode 9 or before, on which every library's tables agree.
RANGES = [
    (0x00, 0x7F),
    (0x20, 0x7E),
    (0x80, 0x24F),
    (0x300, 0x36F),  # Combining marks.
    (0x391, 0x3A1),
    (0x400, 0x45F),
    (0x5D0, 0x5EA),
    (0x621, 0x669),
    (0x901, 0x96F),
    (0xE01, 0xE3A),
    (0x1100, 0x1112),  # Hangul letters, which form C joins into syllables.
    (0x1161, 0x1175),
    (0x2000, 0x206F),
    (0x2150, 0x2182),
    (0x3041, 0x3096),
    (0x4E00, 0x9FA5),
    (0xAC00, 0xD7A3),
    (0xFF01, 0xFF5E),
    (0x1F600, 0x1F64F),
]
SPACES = [
    " ",
    " ",
    " ",
    "  ",
    "    ",
    "\n",
    "\n\n",
    "\r\n",
    "\t\t",
    " \n ",
    "\x85",
    "\xa0",
    "\u180e",
    "\u3000",
    "\u2581",
]
WORDS = [
    "the",
    "The",
    "model",
    "learns",
    "'s",
    "'LL",
    "n't",
    "1",
    "2024",
    "3.14159",
    "e\u0301",
    "\u212b",
    "...",
    "_",
    "->",
]


def random_texts(seed: int, count: int, extras: list[str]) -> list[str]:
    """`extras` are mixed in as words: a tokenizer's added tokens, say."""
    rng = random.Random(seed)

    def part() -> str:
        kind = rng.random()
        if kind < 0.3:
            return rng.choice(SPACES)
        if kind < 0.55:
            return rng.choice(WORDS)
        if kind < 0.7 and extras:
            return rng.choice(extras)
        low, high = rng.choice(RANGES)
        return "".join(chr(rng.randint(low, high)) for _ in range(rng.randint(1, 4)))

    return ["".join(part() for _ in range(rng.randint(1, 16))) for _ in range(count)]
