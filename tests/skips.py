#!/usr/bin/env python3
"""Lists the tests that were skipped, from the JUnit reports of ctest and pytest.

With CI=true it exits 1 if a reason is not in ALLOWED, so that a check cannot stop running unnoticed.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator
from xml.etree import ElementTree

# A reason belongs here only if it names something that .ci/run cannot install.
ALLOWED = [
    # The machine has no GPU, or one of another generation.
    r"the CUDA operations on a GPU, because .*",
    r"the choice of cuDNN, which is only certain on capability 9",
    r"FP8, which this GPU lacks",
    # A container's control groups may be read-only, even for root.
    r"the kernel's kill for memory, because this user may not make a control group",
    # The public data is not in the repository. Tests give these reasons only when the variable is not set.
    r".*: HONE_TEST_DATA names no folder of public data",
    r"diagnosing labelled logs, because HONE_TEST_FAILURES is not set",
    # A mirror of the hub may hold only the most common models. GPT-2 and BERT are required.
    r"the tokenizer of (EleutherAI/pythia-70m|HuggingFaceTB/SmolLM2-135M-Instruct), which hub_files.py could not fetch",
]


def reasons(report: str) -> Iterator[str]:
    """Yields the reason for each skip in a JUnit report."""
    for case in ElementTree.parse(report).iter("testcase"):
        # ctest's cases are whole programs, which print a line for each test that they skip.
        output = case.findtext("system-out", "")
        printed = re.findall(r"^SKIPPED: (.*)$", output, re.MULTILINE)
        yield from printed
        if re.search(r"^\[doctest\] test cases:.* [1-9]\d* skipped", output, re.MULTILINE):
            yield f"cases of {case.get('name')} that are marked doctest::skip"
        if printed:
            continue
        if (skipped := case.find("skipped")) is not None:
            yield skip_reason(case, skipped)
        elif case.get("status") == "disabled":
            yield f"{case.get('name')}, which is disabled"


def skip_reason(case: ElementTree.Element, skipped: ElementTree.Element) -> str:
    message = skipped.get("message", "")
    if skipped.get("type") == "pytest.skip":
        return message
    # pytest gives the reason for skipping a whole module as the last item of a printed tuple.
    if found := re.search(r"""(['"])Skipped: (.*)\1\)$""", skipped.text or ""):
        return found[2]
    return f"{case.get('name')} ({skipped.get('type', 'ctest')}: {message})"


def main() -> None:
    counts = Counter(reason for report in sys.argv[1:] for reason in reasons(report))
    is_ci = os.environ.get("CI") == "true"
    refused = {reason for reason in counts if is_ci and not any(re.fullmatch(each, reason) for each in ALLOWED)}
    print("Skipped:" if counts else "Nothing was skipped.")
    for reason, count in sorted(counts.items()):
        print(f"{count:5}  {'NOT ALLOWED IN CI: ' * (reason in refused)}{reason}")
    if refused:
        sys.exit("Make these tests run. If no script could, add the reason to ALLOWED in tests/skips.py.")


if __name__ == "__main__":
    main()
