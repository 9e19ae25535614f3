#!/usr/bin/env python3
"""Writes rows.jsonl beside itself: rows of random tokens that fill the context of both models."""

import json
import random
from pathlib import Path

ROWS, LENGTH, VOCABULARY = 256, 2048, 50_000

rng = random.Random(0)
rows = [{"input_ids": rng.choices(range(VOCABULARY), k=LENGTH)} for _ in range(ROWS)]
Path(__file__).with_name("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
