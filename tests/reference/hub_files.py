#!/usr/bin/env python3
"""Fetches the published tokenizers that test_token_ids.py compares, about 10 MB, into the hub's cache.

The tests only read that cache. Those of a model that could not be fetched are skipped, so this never fails for the hub.
"""

import sys
from pathlib import Path

BERT = ["config.json", "tokenizer_config.json", "tokenizer.json", "vocab.txt"]
FILES = {
    "google-bert/bert-base-cased": BERT,
    "google-bert/bert-base-uncased": BERT,
    "openai-community/gpt2": ["tokenizer.json", "vocab.json", "merges.txt"],
    "EleutherAI/pythia-70m": ["tokenizer.json"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["tokenizer.json"],
}


def cached_file(model: str, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    assert file in FILES[model], "add it to FILES, or a new machine will lack it"
    found = try_to_load_from_cache(model, file)
    return Path(found) if isinstance(found, str) else None


def main() -> None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import HfHubHTTPError
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    for model, files in FILES.items():
        try:
            for file in files:
                if not cached_file(model, file):
                    hf_hub_download(model, file)
        except HfHubHTTPError as error:
            print(f"The hub refused {model}: {error}", file=sys.stderr)
        except Exception as error:  # The client raises its HTTP library's errors too, and they share no base class.
            print(f"Could not fetch {model}, so no further model is tried: {error}", file=sys.stderr)
            return


if __name__ == "__main__":
    main()
