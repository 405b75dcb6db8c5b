# SPDX-License-Identifier: GPL-2.0
"""Runs one file of rdma-core's suite, and saves what became of each test as JSON:

    rdma_core_suite.py FOLDER FILE REPORT [OPTION OF THE SUITE]...

The suite's own runner reports only in prose, which its child processes interleave with theirs.
"""

import importlib
import json
import os
import sys
import unittest
from pathlib import Path


class Outcomes(unittest.TestResult):
    def __init__(self) -> None:
        super().__init__()
        self.passed: list[str] = []

    def startTest(self, test: unittest.TestCase) -> None:
        super().startTest(test)
        # Tells where a hang or a crash happened.
        print(test.id(), flush=True)

    def addSuccess(self, test: unittest.TestCase) -> None:
        self.passed.append(test.id())


def main() -> None:
    folder, file, report = sys.argv[1:4]
    del sys.argv[1:4]
    sys.path += [folder, f"{folder}/tests"]
    importlib.import_module("args_parser").parser.parse_args()

    outcomes = Outcomes()
    tests = list(unittest.defaultTestLoader.loadTestsFromName(f"tests.{file}"))
    unittest.TestSuite(tests).run(outcomes)
    summary = {
        "passed": outcomes.passed,
        "skipped": {test.id(): reason for test, reason in outcomes.skipped},
        "failed": {test.id(): trace for test, trace in outcomes.failures + outcomes.errors},
    }
    Path(report).write_text(json.dumps(summary))
    # After test_parent_domain, pyverbs crashes in the interpreter's cleanup, with any driver.
    os._exit(0)


if __name__ == "__main__":
    main()
