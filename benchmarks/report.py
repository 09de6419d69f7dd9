"""CPU time and memory of `gistline report` on a long log, and what metrics and the console line add to a request.

python -m benchmarks.report [--lines N] [--log FILE]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from gistline.adapters.json_body import encode
from gistline.proxy.accounting import Account
from gistline.proxy.audit import Entry, audit_record
from gistline.proxy.reporting.console import describe
from gistline.proxy.reporting.metrics import Metrics
from gistline.proxy.reporting.records import DECODER

REPORT = [sys.executable, "-c", "from gistline.proxy.cli import main; main()", "report", "--json"]


def conversation(pick):
    """Of 2 to 12 turns. Each repeats the decisions on all earlier results."""
    name, model = f"{pick.getrandbits(64):016x}", pick.choice(("gpt-5.5", "gpt-5-mini", "claude-sonnet-4-5"))
    results = []
    for turn in range(1, pick.randint(2, 12) + 1):
        decisions = [{**result, "action": "folded", "tokens_sent": 80} for result in results[:-1]]
        decisions += [{**result, "action": "kept", "reason": "unread"} for result in results[-1:]]
        decisions += [{"policy": "concise", "action": "conclusion", "reason": "usable"}] * bool(results)
        original = 900 + sum(result["tokens"] for result in results)
        sent = original + 135 - sum(result["tokens"] - 80 for result in results[:-1])
        account = Account(original, sent, 0, 60, cost_original=original * 1.3e-6, cost_actual=sent * 1.4e-6)
        yield {"conversation_id": name, "turn": turn, "model": model, **asdict(account), "decisions": decisions}
        result = f"r{pick.randrange(10**6):06}"
        results.append({"policy": "concise", "result": result, "tool": "web_search", "tokens": pick.randint(500, 4000)})


def audit_lines():
    """Two hundred conversations at a time, and a request every two seconds."""
    pick, now = random.Random(0), datetime(2027, 1, 1, tzinfo=UTC)
    blank = audit_record(Entry("chat/completions", route="research", policy="concise", status=200), 1.5, False)
    running = [conversation(pick) for _ in range(200)]
    while True:
        at = pick.randrange(len(running))
        if fields := next(running[at], None):
            now += timedelta(seconds=2)
            yield encode(blank | fields | {"time": now.isoformat(timespec="milliseconds")}) + b"\n"
        else:
            running[at] = conversation(pick)


def measure_report(log):
    with subprocess.Popen([*REPORT, log], stdout=subprocess.PIPE) as process:
        records = json.load(process.stdout)["records"]
        usage = os.wait4(process.pid, 0)[2]
    print(f"report: {records:,} lines, {log.stat().st_size / 1e6:,.0f} MB, ", end="")
    print(f"{usage.ru_utime + usage.ru_stime:.1f} CPU-s, {usage.ru_maxrss / 1024:.0f} MB of memory")


def measure_observers():
    lines, metrics = list(islice(audit_lines(), 5000)), Metrics()
    with open(os.devnull, "w", buffering=1) as console:
        started = time.process_time()
        for record in map(DECODER.decode, lines):
            metrics.observe(record)
            console.write(describe(record) + "\n")
    print(f"metrics and console line: {(time.process_time() - started) / len(lines) * 1000:.3f} CPU-ms a request")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--log", type=Path, help="read this log, or write it first and keep it")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        log = options.log or Path(folder, "audit.jsonl")
        if not log.exists():
            with log.open("wb") as file:
                file.writelines(islice(audit_lines(), options.lines))
        measure_report(log)
    measure_observers()
