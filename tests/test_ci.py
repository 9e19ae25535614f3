"""CI's own guards fail when they should: the choice of what clang-tidy checks, and the list of allowed skips."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PRESET = {"name": "lint", "generator": "Ninja", "cacheVariables": {"CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}}
PROJECT = {
    ".gitignore": "/build\n",
    ".clang-tidy": "{Checks: '-*,modernize-use-nullptr', WarningsAsErrors: '*', HeaderFilterRegex: '.*'}\n",
    "CMakePresets.json": json.dumps({"version": 6, "configurePresets": [PRESET]}),
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.25)\nproject(p CXX)\nadd_library(p user.cpp other.cpp)\n",
    "inner.hpp": "int* inner();\n",
    "outer.hpp": '#include "inner.hpp"\n',
    "user.cpp": '#include "outer.hpp"\n',
    "other.cpp": "int* other();\n",
}
FINDING = "inline int* finding() { return 0; }\n"


def run(*command, cwd, **variables):
    words = [str(word) for word in command]
    env = {name: value for name, value in os.environ.items() if name != "HONE_LINT_BUILD"} | {"CI": "true"} | variables
    return subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, check=False)


class Checkout:
    """A repository with no remote, whose first commit is the base of .ci/tidy."""

    def __init__(self, folder):
        self.folder = folder / "a checkout"
        (self.folder / ".ci").mkdir(parents=True)
        shutil.copy(ROOT / ".ci/tidy", self.folder / ".ci")
        self.git("init")
        self.commit(PROJECT)
        self.commit({".ci/tidy-base": self.git("rev-parse", "HEAD^{tree}")})

    def git(self, *arguments):
        options = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *options, *arguments], cwd=self.folder, text=True)

    def commit(self, files):
        for name, text in files.items():
            (self.folder / name).write_text(text)
        self.git("add", ".")
        self.git("commit", "--message=change")

    def tidy(self, *arguments):
        """Returns the exit code, and the units that clang-tidy ran on."""
        done = run(self.folder / ".ci/tidy", *arguments, cwd=self.folder, XDG_CACHE_HOME=str(self.folder.parent))
        print(done.stdout, done.stderr)
        return done.returncode, sorted(re.findall(r"^clang-tidy: (\w+)\.cpp \(", done.stdout, re.MULTILINE))


@pytest.fixture
def checkout(tmp_path):
    if not shutil.which("clang-tidy-19"):
        pytest.skip("the choice of units to lint, because clang-tidy-19 is not installed")
    return Checkout(tmp_path)


def test_a_header_changed_several_commits_ago_is_checked_through_its_includers(checkout):
    checkout.commit({"inner.hpp": FINDING})
    checkout.commit({"notes.txt": "later"})
    assert checkout.tidy() == (1, ["user"])
    assert checkout.tidy() == (1, ["user"])
    (checkout.folder / "inner.hpp").write_text(FINDING.replace("0", "nullptr"))
    assert checkout.tidy() == (0, ["user"])
    assert checkout.tidy() == (0, [])
    assert checkout.tidy(".") == (0, ["other"])


@pytest.mark.parametrize(
    "change",
    [
        {".ci/tidy-base": "1" * 40},
        {".clang-tidy": PROJECT[".clang-tidy"] + "# Changed.\n"},
        {"CMakeLists.txt": PROJECT["CMakeLists.txt"] + "add_compile_definitions(X)\n"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_an_unknown_base_or_a_changed_setting_checks_every_unit(checkout, change):
    checkout.commit(change)
    assert checkout.tidy() == (0, ["other", "user"])


def test_code_that_would_go_unchecked_is_a_failure(checkout):
    assert checkout.tidy() == (0, [])
    assert checkout.tidy("misspelt") == (1, [])
    (checkout.folder / "stray.cpp").write_text(FINDING)
    assert checkout.tidy() == (1, [])


def check_skips(folder, **variables):
    return run(sys.executable, ROOT / "tests/skips.py", "report.xml", cwd=folder, **variables)


def test_every_way_for_pytest_to_skip_needs_an_allowed_reason(tmp_path):
    def check(**modules):
        for name, text in modules.items():
            (tmp_path / f"test_{name}.py").write_text(f"import pytest\n{text}")
        run(sys.executable, "-m", "pytest", "--junitxml=report.xml", cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
        return check_skips(tmp_path)

    allowed = check(a="def test_a(): pytest.skip('FP8, which this GPU lacks')")
    assert (allowed.returncode, allowed.stdout) == (0, "Skipped:\n    1  FP8, which this GPU lacks\n")
    refused = check(
        b="@pytest.mark.skipif(True, reason='by a mark')\ndef test_b(): pass",
        c="pytest.importorskip('absent', reason='a whole module')",
        d="def test_d(): pytest.xfail('known')",
    )
    reasons = re.findall("NOT ALLOWED IN CI: (.*)", refused.stdout)
    assert (refused.returncode, reasons) == (1, ["a whole module", "by a mark", "test_d (pytest.xfail: known)"])
    assert check_skips(tmp_path, CI="").returncode == 0


def test_every_way_for_ctest_to_skip_needs_an_allowed_reason(tmp_path):
    (tmp_path / "CTestTestfile.cmake").write_text("""
        add_test(allowed sh -c "echo 'SKIPPED: the CUDA operations on a GPU, because of none' && exit 77")
        add_test(one_case echo "SKIPPED: one case")
        add_test(decorated echo "[doctest] test cases: 2 | 2 passed | 0 failed | 1 skipped")
        add_test(whole echo "[doctest] test cases: 2 | 2 passed | 0 failed | 0 skipped")
        add_test(silent sh -c "exit 77")
        add_test(off true)
        set_tests_properties(allowed silent PROPERTIES SKIP_RETURN_CODE 77)
        set_tests_properties(off PROPERTIES DISABLED ON)
    """)
    assert run("ctest", "--output-junit", "report.xml", cwd=tmp_path).returncode == 0
    refused = check_skips(tmp_path)
    assert refused.returncode == 1
    assert re.findall("NOT ALLOWED IN CI: (.*)", refused.stdout) == [
        "cases of decorated that are marked doctest::skip",
        "off, which is disabled",
        "one case",
        "silent (ctest: SKIP_RETURN_CODE=77)",
    ]
