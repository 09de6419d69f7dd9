_HEADINGS = ["Client", "API", "Direct", "Proxied", "Saved", "Saved on the last request", "Output added"]


def _saved(lines):
    direct, sent = (sum(line[f"input_tokens_{kind}"] for line in lines) for kind in ("original", "sent"))
    return f"{direct:,}", f"{sent:,}", f"{1 - sent / direct:.0%}"


def _row(name, path, is_streamed, audit):
    api = path.split("/")[2].title() + (", streamed" if is_streamed else "")
    return [f"`{name}`", api, *_saved(audit), _saved(audit[-1:])[2], sum(line["output_tokens_added"] for line in audit)]


def pytest_terminal_summary(terminalreporter):
    properties = [dict(report.user_properties) for report in terminalreporter.getreports("passed")]
    if rows := [_row(*found["savings"]) for found in properties if "savings" in found]:
        terminalreporter.section("input tokens, from the audit")
        for row in [_HEADINGS, ["---"] * len(_HEADINGS), *rows]:
            terminalreporter.line(f"| {' | '.join(map(str, row))} |")
