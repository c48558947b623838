"""Prints one total for the JUnit reports under a folder, and fails unless all is well."""

import argparse
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "passed" if case.find("skipped") is None else "skipped"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "--failed-steps", type=int, default=0, help="so that a broken build or lint shows too"
    )
    arguments = parser.parse_args()

    counts = Counter(
        outcome(case)
        for report in arguments.folder.rglob("*.xml")
        for case in ElementTree.parse(report).iter("testcase")
    )
    failed = max(counts["failed"], arguments.failed_steps)
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {failed} failed{skipped}")
    return 0 if counts["passed"] and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
