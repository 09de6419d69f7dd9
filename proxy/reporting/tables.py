"""A report as tables for the terminal."""

from gistline.policies.conversation import Json
from gistline.proxy.terminal import dollars, percent, print_table

_GROUPS = {
    "by_route": ("route", "by route"),
    "by_model": ("model", "by model"),
    "by_day": ("day", "by day (UTC)"),
    "largest_savings": ("conversation", "in the conversations that saved most"),
    "largest_losses": ("conversation", "in the conversations that lost most"),
}


def print_report(report: Json, only: str | None) -> None:
    real, estimate, spend = report["real"], report["estimate"], report["spend"]
    if real["totals"]["requests"]:
        if not only:
            _print_totals(real)
        _print_savings(real, "Savings", only)
        if not only:
            _print_control(real["control"])
            _print_advice(real, "")
    if estimate["totals"]["requests"]:
        print(f"Estimate, not part of the figures above: shadow mode would have saved {_saved(estimate['totals'])}\n")
        _print_savings(estimate, "Estimated savings", only)
        if not only:
            _print_advice(estimate, ", in the estimate")
    if spend["totals"]["requests"] and only != "conversation":
        _print_spend(spend, only or "route")
    if not any(book["totals"]["requests"] for book in (real, spend)):
        print("No requests in this time range." if report["records"] else "The log holds no requests yet.")
    elif only == "conversation" and not any(b["largest_savings"] or b["largest_losses"] for b in (real, estimate)):
        print("No conversation saved or lost tokens. Add --csv to list them all.")


def _saved(totals: Json) -> str:
    tokens = f"{totals['tokens_saved']:,} of {totals['input_tokens_original']:,} input tokens"
    tokens += f" ({percent(totals['share_saved'])})"
    if totals["cost_saved"] is None:
        return f"{tokens}."
    money = f"{dollars(totals['cost_saved'])} of {dollars(totals['cost_original'])}"
    return f"{tokens} and {money} ({percent(totals['share_of_cost_saved'])})."


def _print_totals(real: Json) -> None:
    totals, results, conclusions = real["totals"], real["results"], real["conclusions"]
    fates = ", ".join(f"{count:,} {fate}" for fate, count in results["fates"].items() if fate.isidentifier())
    print(f"Saved {_saved(totals)}\n")
    lines = {
        "Requests": "{requests:,} in {conversations:,} conversations; {failed_requests:,} failed, "
        "{unpriced_requests:,} had no price",
        "Losses": "{requests_with_loss:,} requests grew, by {tokens_lost:,} tokens; "
        "{conversations_with_loss:,} of the conversations ended with a loss",
        "Output added": "{output_tokens_added:,} tokens",
    }
    lines = {name: text.format_map(totals) for name, text in lines.items()} | {
        "Results": fates,
        "Recall rate": f"{percent(results['recall_rate'])} of {results['hidden']:,} hidden results",
        "Usable conclusions": f"{percent(conclusions['usable_rate'])} of {conclusions['due']:,}",
    }
    if totals["cost_of_failed"]:
        lines["Failed requests cost"] = dollars(totals["cost_of_failed"])
    print("\n".join(f"{name:22}{text}" for name, text in lines.items()), end="\n\n")


def _print_savings(book: Json, title: str, only: str | None) -> None:
    for key, (group, caption) in _GROUPS.items():
        if book[key] and only in (None, group):
            headers = [group.title(), "Requests", "Direct", "Sent", "Saved", "Bill", "Bill saved"]
            print_table(headers, map(_savings_row, book[key]), f"{title} {caption}")


def _savings_row(row: Json) -> list[object]:
    tokens = row["input_tokens_original"], row["input_tokens_read"], percent(row["share_saved"])
    return [row["name"] or "(none)", row["requests"], *tokens, dollars(row["cost_actual"]), dollars(row["cost_saved"])]


def _print_spend(spend: Json, group: str) -> None:
    counts = ("requests", "input_tokens_sent", "output_tokens_added")
    rows = [
        [row["name"], *map(row.get, counts), dollars(row["cost_actual"]), dollars(row["cost_of_failed"])]
        for row in spend[f"by_{group}"]
    ]
    headers = [group.title(), "Requests", "Input tokens", "Output tokens", "Cost", "Failed requests cost"]
    print_table(headers, rows, "Spent on ThinkQE, not part of the savings")


def _print_control(arms: list[Json]) -> None:
    rows = []
    for arm in arms:
        steps, bill = arm["steps"], arm["bill"]
        steps_text = f"{steps['mean']:.2f}" + ("" if steps["margin"] is None else f" +/- {steps['margin']:.2f}")
        bill_text = dollars(bill["mean"]) + ("" if bill["margin"] is None else f" +/- {dollars(bill['margin'])}")
        rows.append([arm["route"], arm["arm"], arm["conversations"], steps_text, bill_text])
    if rows:
        title = "Live against control: means per conversation, with 95% intervals"
        print_table(["Route", "Arm", "Conversations", "Steps", "Real bill"], rows, title, text_columns=2)


def _print_advice(book: Json, suffix: str) -> None:
    if reasons := [[row["reason"], row["action"], row["unit"], row["count"]] for row in book["reasons"]]:
        print_table(["Reason", "Action", "Counted in", "Count"], reasons, f"Why nothing was done{suffix}", 3)
    if tools := book["tools_left_alone"]:
        rows = [[row[name] for name in ("route", "tool", "reason", "yaml", "results", "tokens")] for row in tools]
        headers = ["Route", "Tool", "Reason", "To include it, add to the policy", "Results", "Tokens"]
        print_table(headers, rows, f"Large results left alone{suffix}", text_columns=4)
