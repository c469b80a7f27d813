"""Fuzz our own parsers: `python -m tests.fuzz --minutes 60`."""

import argparse
import faulthandler
import gc
import os
import re
import resource
import sys
import tempfile
from pathlib import Path

from tests.fuzz.running import Campaign
from tests.fuzz.targets import TARGETS

_ROUND_SECONDS = 5  # of CPU for each parser, between reports
_ADDRESS_SPACE = 4 << 30  # so that a parser which runs away spares the machine


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1, help="of CPU, for all parsers together")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--keep", type=Path, help="the directory for inputs that fail")
    options = parser.parse_args()
    keep = options.keep or Path(tempfile.mkdtemp(prefix="fuzz-"))
    keep.mkdir(parents=True, exist_ok=True)
    print(f"Seed {options.seed}. Inputs that fail are kept in {keep}.", flush=True)
    resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    faulthandler.enable()
    gc.freeze()
    campaigns = [Campaign(name, TARGETS[name], options.seed) for name in options.only]
    current = os.open(keep / "current", os.O_WRONLY | os.O_CREAT)  # is left if a library crashes

    def note(text):
        os.ftruncate(current, os.pwrite(current, text.encode(), 0))

    each_gets, so_far = options.minutes * 60 / len(campaigns), 0
    while so_far < each_gets:
        so_far = min(so_far + _ROUND_SECONDS, each_gets)
        for campaign in campaigns:
            while campaign.cpu_seconds < so_far:
                campaign.try_one(note)
            for fault, text in campaign.failures.items():
                name = re.sub(r"\W+", "-", f"{campaign.name} {fault}")
                (keep / name).write_bytes(text.encode())
            print(campaign, flush=True)
    (keep / "current").unlink()
    return int(any(each.failures for each in campaigns))


if __name__ == "__main__":
    sys.exit(main())
