"""`gistline calibrate`"""

import asyncio
from argparse import Namespace

from gistline.adapters.local.calibration import Calibration, saved_path
from gistline.adapters.local.engine import Engine, require_extra
from gistline.adapters.local.options import LocalOptions
from gistline.adapters.local.scorer import BUILT_IN, DEFAULT_DEPTH
from gistline.adapters.questions import builtin_questions, read_questions
from gistline.adapters.text_files import InputError, check_output
from gistline.policies.qrae import QraeOptions
from gistline.proxy.terminal import print_table, progress


def run(options: Namespace) -> None:
    require_extra(options.model)
    if options.output:
        check_output(options.output, options.data)
    calibration = asyncio.run(_calibrate(options))
    rows = [
        [name, " ".join(f"{layer}.{head}" for layer, head in found.heads), found.auroc, found.gold_kept_at_half]
        for name, found in calibration.statistics.items()
    ]
    title = f"Validated on {calibration.questions_to_validate} held-out questions"
    print_table(["Statistic", "Layer.head", "AUROC", "Gold kept at half"], rows, title, text_columns=2)
    path = options.output or saved_path(calibration.fingerprint)
    calibration.save(path)
    if calibration.quality(calibration.best) < (floor := QraeOptions().min_auroc):
        print(f"The attention alone does not reach the default `min_auroc` of {floor}, so routes will evict nothing.")
    else:
        print(f"Routes will use `{calibration.best}`.")
    print(f"Saved to {path}." + (" Name it as the upstream's `calibration`." if options.output else ""))


async def _calibrate(options: Namespace) -> Calibration:
    questions = read_questions(options.data) if options.data else builtin_questions()
    from gistline.adapters.local.calibrating import FEWEST_QUESTIONS, calibrate, usable_questions

    if options.count < FEWEST_QUESTIONS:
        raise InputError(f"--count must be at least {FEWEST_QUESTIONS}.")
    questions = usable_questions(questions)[: options.count]
    source = options.data.name if options.data else BUILT_IN
    engine = Engine(LocalOptions(model=options.model, device=options.device))
    try:
        with progress("Calibrating", len(questions)) as advance:
            return await calibrate(engine, questions, source, 1 if options.all_layers else DEFAULT_DEPTH, advance)
    finally:
        await engine.close()
