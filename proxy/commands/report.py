"""`gistline report`"""

import csv
import json
import sys
from argparse import Namespace

from gistline.adapters.text_files import InputError
from gistline.policies.conversation import Json
from gistline.proxy.reporting.figures import BOOKS, Tally
from gistline.proxy.reporting.logs import Reader
from gistline.proxy.reporting.source import chosen_logs
from gistline.proxy.reporting.summary import OnClose, Summary
from gistline.proxy.reporting.tables import print_report
from gistline.proxy.terminal import printable


def run(options: Namespace) -> None:
    if options.csv:
        report = _write_csv(options)
    elif options.json:
        print(json.dumps(report := _read(options), indent=2))
    else:
        print_report(report := _read(options), options.by)
    if skipped := report["skipped_lines"]:
        print(f"Lines skipped because they are not whole audit records: {skipped:,}", file=sys.stderr)


def _read(options: Namespace, on_close: OnClose | None = None) -> Json:
    since, until = options.since, options.until
    if since and until and since >= until:
        raise InputError("--since must be earlier than --until")
    reader, summary = Reader(), Summary(options.top, on_close)
    for batch in reader.batches(chosen_logs(options), since):
        if since or until:
            batch = [r for r in batch if not (since and r.time < since) and not (until and r.time >= until)]
        summary.add(batch)
    summary.close()
    return {"records": reader.records, "skipped_lines": reader.skipped_lines, **summary.report()}


def _write_csv(options: Namespace) -> Json:
    is_by_conversation = options.by == "conversation"
    about = ["route", "model", "arm", "first", "last"] * is_by_conversation
    columns, writer = ["book", "by", "name", *about, *Tally().figures()], csv.writer(sys.stdout, lineterminator="\n")

    def write(book: str, by: str, row: Json) -> None:
        writer.writerow(_cell(value) for value in map((row | {"book": book, "by": by}).get, columns))

    writer.writerow(columns)
    if is_by_conversation:
        return _read(options, lambda book, conversation: write(book, "conversation", conversation.row(book)))
    report = _read(options)
    for book in BOOKS:
        if not options.by and report[book]["totals"]["requests"]:
            write(book, "total", report[book]["totals"])
        for by in [options.by] if options.by else ["route", "model", "day"]:
            for row in report[book][f"by_{by}"]:
                write(book, by, row)
    return report


def _cell(value: object) -> object:
    """A spreadsheet would run a name that starts like a formula."""
    if isinstance(value, str):
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + printable(value)
    return round(value, 10) if isinstance(value, float) else value
