"""The stages that load a model outside ms-swift: `python -m mindgames.training.ms_swift.stages FOLDER STAGE...`.

They run in a process of their own, so that all of their memory is free again when GRPO starts.
"""

import asyncio
import json
import os
import resource
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from mindgames.core import Policy, Roster, Sampling
from mindgames.core.errors import MindgamesError
from mindgames.core.files import drafting, put_in_place
from mindgames.evaluation.run import Progress
from mindgames.policies.spread import Spread
from mindgames.runs.folder import TrainingFolder, unfinished
from mindgames.runtime import pulse, secret
from mindgames.runtime.log import Log
from mindgames.runtime.vllm_server import VllmServer
from mindgames.runtime.waiting import guarded
from mindgames.training.guests import costs_money
from mindgames.training.measures import EXPLOITABILITY, Measure
from mindgames.training.ms_swift import checks
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.evaluation_server import OTHER_SERVERS, EvaluationServer
from mindgames.training.ms_swift.preflight import check_lengths, longest_prompt, model_facts

_REPORT_EVERY = 0.25


class Stages:
    def __init__(self, run: SwiftBackend) -> None:
        self.run, self.recipe, self.folder = run, run.recipe, run.folder
        self._server = EvaluationServer(run)

    def build(self) -> None:
        self._report("Small model", 0, 1)
        from mindgames.training.small.model import build_small_model

        recipe, sizes = self.recipe, self.recipe.small_model.model_dump(exclude={"quick_start"})
        with drafting(self.folder.base) as draft:
            facts = model_facts(str(build_small_model(self.run.levels, draft, seed=recipe.seed, **sizes)))
            check_lengths(longest_prompt(facts, self.run.levels), recipe, facts.context)
            checks.check_warm_start_rows(self.run, facts, print)
            checks.check_teacher(self.run, facts)
        self._report("Small model", 1, 1)

    def imitate(self) -> None:
        from mindgames.training.small.warm_start import warm_start

        recipe, base, deals = self.recipe, self.folder.base, self.run.deals
        quick = recipe.small_model.quick_start

        def on_step(step: int, loss: float) -> None:
            self._report("Warm start", step, recipe.warm_start.steps, f"loss {loss:.3f}")

        with drafting(self.folder.warm_start) as draft:
            warm_start(base, deals, draft, recipe.warm_start, seed=recipe.seed, quick=quick, on_step=on_step)

    def before(self) -> None:
        self._evaluate("before")

    def export(self) -> None:
        self._report("Export", 0, 1)
        self.run.write_model()
        self._report("Export", 1, 1)

    def after(self) -> None:
        self._evaluate("after")

    def _evaluate(self, stage: str) -> None:
        """One start of vLLM on each node serves all of the measures."""
        model = self._server.model_of(stage)
        servers = [] if self.run.layout.mode == "transformers" else [self._server.vllm_server(model)]
        for host, port in json.loads(os.environ.get(OTHER_SERVERS) or "[]"):
            servers.append(replace(servers[0], host=host, port=port, api_key=secret.known()))
        waiting = [measure for measure in self.run.measures if not measure.folder(stage).exists()]
        self._report(_label(stage, waiting[0]), 0, len(waiting[0].deals))
        settings = ({"sampling": measure.sampling.model_dump(mode="json")} for measure in waiting)
        playings = [self.run.evaluation(m, stage, s, len(servers) or 1) for m, s in zip(waiting, settings, strict=True)]

        async def play_all() -> None:
            for other in servers[1:]:  # if one dies, its node ends the run
                while not await other.is_ready():
                    await asyncio.sleep(_REPORT_EVERY)
            for measure, playing in zip(waiting, playings, strict=True):
                out, is_paid = measure.folder(stage), costs_money(measure.deals)  # then its turns outlast a stop
                with nullcontext(unfinished(out)) if is_paid else drafting(out) as draft:
                    await self._play(partial(playing, out=draft), _label(stage, measure), measure, model, servers)
                if is_paid:
                    put_in_place(draft, out)

        asyncio.run(servers[0].serve(play_all) if servers else play_all())

    async def _play(
        self, playing: partial[Any], label: str, measure: Measure, model: str, servers: Sequence[VllmServer]
    ) -> None:
        progress, total, server = Progress(), len(measure.deals), next(iter(servers), None)

        def served(name: str, sampling: Sampling) -> Policy:
            # Each turn has a seed, as under `hf:`, so that the card's command repeats the score.
            make = partial(roster.policy, f"openai:{name}", sampling, by_ids=True, seed_turns=True)
            return Spread([make(base_url=each.base_url, api_key=each.api_key) for each in servers])

        async def report() -> NoReturn:
            while True:
                self._report(label, min(progress.finished, total - 1), total, f"{progress.turns} turns")
                await asyncio.sleep(_REPORT_EVERY)

        async with Roster() as roster:
            policy = served(model, measure.sampling) if server else roster.policy(f"hf:{model}", measure.sampling)
            names, guests = self._server.served(model) if server else {}, self.run.guests()
            hosted = {seat: served(name, guests.sampling) for seat, name in names.items()}
            guests.host = hosted.get
            summary = await guarded(playing([policy], progress=progress, server=server, roster=guests), report())
        self._report(label, total, total, "" if measure.name == EXPLOITABILITY else f"score {summary.score.mean:.2f}")

    def _report(self, label: str, done: int, total: int, note: str = "") -> None:
        Log(self.folder.progress).append({"stage": label, "done": done, "total": total, "note": note})


def _label(stage: str, measure: Measure) -> str:
    return f"{stage.capitalize()} GRPO" + (f", {measure.name}" if measure.name else "")


def main(path: str, *names: str) -> None:
    folder = TrainingFolder(Path(path))
    pulse.attend("the stage")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # each episode in play holds a socket, and the usual limit is 1,024
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        stages = Stages(SwiftBackend(folder.stored_recipe(), folder))
        for name in names:
            getattr(stages, name)()
    except MindgamesError as error:
        sys.exit("mindgames: " + " ".join(str(error).splitlines()))


if __name__ == "__main__":
    main(*sys.argv[1:])
