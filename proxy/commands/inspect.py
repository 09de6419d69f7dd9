"""`gistline inspect`"""

import json
from argparse import Namespace
from collections.abc import Iterator
from difflib import unified_diff
from pathlib import Path

from gistline.adapters.json_body import as_object, as_objects, parse_object
from gistline.adapters.text_files import InputError
from gistline.policies.conversation import Json
from gistline.proxy.reporting.logs import STANDARD_STREAM, Reader
from gistline.proxy.reporting.source import chosen_logs
from gistline.proxy.reporting.turns import describe_turns, details_of, lines_with
from gistline.proxy.terminal import dollars, percent, print_table, printable


def run(options: Namespace) -> None:
    logs = chosen_logs(options)
    if any(log == STANDARD_STREAM or log.is_fifo() for log in logs):
        raise InputError("`inspect` reads the log twice, so it needs a file, not a pipe.")
    name = _latest(logs) if options.id == "last" else _named(options.id, logs)
    lines = [(record, line) for record, line in lines_with(name, logs) if record.conversation_id == name]
    turns = [turn for turn in describe_turns(lines) if options.turn in (None, turn["turn"])]
    if not turns:
        raise InputError(f"Conversation {printable(name)} has no turn {options.turn}.")
    if options.json:
        print(json.dumps({"conversation_id": name, "turns": turns}, indent=2))
    elif options.diff:
        _print_diffs(turns, {details_of(line).request_id: line for _, line in lines})
    else:
        # The same question on two routes has one id, and is two conversations.
        for route, arm in dict.fromkeys((turn["route"], turn["arm"]) for turn in turns):
            _print_turns(name, [turn for turn in turns if (turn["route"], turn["arm"]) == (route, arm)])


def _latest(logs: list[Path]) -> str:
    records = (record for batch in Reader().batches(logs) for record in batch if record.conversation_id)
    if (latest := max(records, key=lambda record: record.time, default=None)) is None:
        raise InputError("The log holds no conversation yet.")
    return latest.conversation_id or ""


def _named(start: str, logs: list[Path]) -> str:
    names, refused = set(), None
    for record, line in lines_with(f'"{start}', logs):
        if (name := record.conversation_id) and (
            name.startswith(start) or details_of(line).request_id.startswith(start)
        ):
            names.add(name)
            if len(names) > 1:
                raise InputError(printable(f"`{start}` fits {' and '.join(sorted(names))}. Give more of the id."))
        elif details_of(line).request_id.startswith(start):
            refused = record
    if refused and not names:
        outcome = f"{refused.status} {refused.error or ''}".strip()
        raise InputError(printable(f"Request `{start}` ({outcome}) is part of no conversation."))
    if not names:
        hint = f" To read that file, run: gistline inspect last {start}" if Path(start).is_file() else ""
        raise InputError(f"No conversation or request has an id that starts with `{start}`.{hint}")
    return names.pop()


def _print_turns(name: str, turns: list[Json]) -> None:
    print(printable(f"Conversation {name}: route {turns[-1]['route']}, model {turns[-1]['model']}, {turns[-1]['arm']}"))
    if (runs := sum(turn["turn"] == 1 and not turn["failed_requests"] for turn in turns)) > 1:
        print(f"{runs} runs opened with the same messages, and so share this id.")
    if any(turn["book"] == "estimate" for turn in turns):
        print("Turns marked `estimate` went upstream unchanged, and show what the policy would have done.")
    print()
    headers = ["Turn", "Time (UTC)", "Status", "Direct", "Sent", "Saved", "Bill", "Bill saved"]
    print_table(headers, map(_turn_row, turns), text_columns=3)
    rows = [
        [turn["turn"], d.get("result", ""), d.get("tool", ""), _fate(d), d.get("tokens", ""), d.get("tokens_sent", "")]
        for turn in turns
        for d in turn["decisions"]
    ]
    if rows:
        headers = ["Turn", "Result", "Tool", "Decision", "Tokens", "Sent"]
        print_table(headers, rows, "Decisions, on the turn that they first applied", text_columns=4)


def _turn_row(turn: Json) -> list[object]:
    status = f"{turn['status']} {turn['error'] or ''}" + "estimate" * (turn["book"] == "estimate")
    tokens = turn["input_tokens_original"], turn["input_tokens_read"], percent(turn["share_saved"])
    figures = (
        [""] * 5 if turn["failed_requests"] else [*tokens, dollars(turn["cost_actual"]), dollars(turn["cost_saved"])]
    )
    return [turn["turn"], turn["time"][5:19].replace("T", " "), status, *figures]


def _fate(decision: Json) -> str:
    parts = [decision["action"], decision.get("reason"), " ".join(decision.get("ids", ()))]
    if left_out := decision.get("left_out"):
        parts.append("hits " + ", ".join(map(str, left_out)))
    text = ": ".join(filter(None, parts))
    scores = ", ".join(f"{hit}={score}" for hit, score in decision.get("scores", {}).items())
    return f"{text}; scores {scores.replace(decision.get('result', '') + '.', '#')}" if scores else text


def _print_diffs(turns: list[Json], lines: dict[str, bytes]) -> None:
    logged = [(turn, as_object(as_object(parse_object(lines[turn["request_id"]])).get("bodies"))) for turn in turns]
    if not any(bodies for _, bodies in logged):
        raise InputError("No prompts were logged for this conversation. Set `audit: {bodies: true}` in the config.")
    for turn, bodies in logged:
        before = list(_flattened(bodies.get("original")))
        for number, sent in enumerate(as_objects(bodies.get("sent")), 1):
            title = f"turn {turn['turn']}, upstream call {number}"
            diff = unified_diff(before, list(_flattened(sent)), f"turn {turn['turn']}, client", title, n=1, lineterm="")
            print("\n".join(map(printable, diff)) or f"=== {title}: unchanged", end="\n\n")


def _flattened(value: object, key: str = "", indent: str = "") -> Iterator[str]:
    """Text keeps its own lines, which JSON would run together."""
    if isinstance(value, dict | list):
        yield f"{indent}{key}"
        for name, item in value.items() if isinstance(value, dict) else ((None, item) for item in value):
            yield from _flattened(item, "-" if name is None else f"{name}:", indent + "  " * bool(key))
    else:
        first, *rest = (value if isinstance(value, str) else json.dumps(value)).split("\n")
        yield f"{indent}{key} {first}"
        yield from (f"{indent}  | {line}" for line in rest)
