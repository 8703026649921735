"""The stages that load a model outside ms-swift: `python -m mindgames.training.ms_swift.stages FOLDER STAGE...`.

They run in a process of their own, so that all of their memory is free again when GRPO starts.
"""

import asyncio
import json
import os
import sys
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NoReturn

from mindgames.core import Roster, Seat
from mindgames.core.errors import MindgamesError
from mindgames.core.files import drafting, put_in_place
from mindgames.evaluation.run import Progress
from mindgames.policies.adapters import is_adapter, lies_on, same_model
from mindgames.runs.folder import TrainingFolder, unfinished
from mindgames.runtime import pulse
from mindgames.runtime.log import Log
from mindgames.runtime.vllm_server import START_SECONDS, VllmServer, vllm_lora_rank
from mindgames.runtime.waiting import guarded
from mindgames.training.guests import costs_money, guest_tables
from mindgames.training.measures import EXPLOITABILITY, Measure
from mindgames.training.ms_swift import checks, commands
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.flags import serve_flags
from mindgames.training.ms_swift.machine import MEMORY_BESIDE_COPIES, SERVER_MEMORY
from mindgames.training.ms_swift.preflight import check_lengths, longest_prompt, model_facts

_REPORT_EVERY = 0.25


class Stages:
    def __init__(self, run: SwiftBackend) -> None:
        self.run, self.recipe, self.folder = run, run.recipe, run.folder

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
        self._evaluate("before", self.run.start_adapter or self.run.base_model)

    def export(self) -> None:
        self._report("Export", 0, 1)
        self.run.write_model()
        self._report("Export", 1, 1)

    def after(self) -> None:
        self._evaluate("after", str(self.folder.model))

    def _evaluate(self, stage: str, model: str) -> None:
        """One start of vLLM serves all of the measures."""
        server = None if self.run.layout.mode == "transformers" else self.vllm_server(model)
        waiting = [measure for measure in self.run.measures if not measure.folder(stage).exists()]
        self._report(_label(stage, waiting[0]), 0, len(waiting[0].deals))
        playings = [self.run.evaluation(m, stage, {"sampling": m.sampling.model_dump(mode="json")}) for m in waiting]

        async def play_all() -> None:
            for measure, playing in zip(waiting, playings, strict=True):
                out, is_paid = measure.folder(stage), costs_money(measure.deals)  # then its turns outlast a stop
                with nullcontext(unfinished(out)) if is_paid else drafting(out) as draft:
                    await self._play(partial(playing, out=draft), _label(stage, measure), measure, model, server)
                if is_paid:
                    put_in_place(draft, out)

        asyncio.run(server.serve(play_all) if server else play_all())

    async def _play(
        self, playing: partial[Any], label: str, measure: Measure, model: str, server: VllmServer | None
    ) -> None:
        # Each turn has a seed, as under `hf:`, so that the card's command repeats the score.
        asking = {"by_ids": True, "seed_turns": True}
        address = {"base_url": server.base_url, "api_key": server.api_key, **asking} if server else {}
        progress, total = Progress(), len(measure.deals)

        async def report() -> NoReturn:
            while True:
                self._report(label, min(progress.finished, total - 1), total, f"{progress.turns} turns")
                await asyncio.sleep(_REPORT_EVERY)

        async with Roster() as roster:
            policy = roster.policy(f"{'openai' if server else 'hf'}:{model}", measure.sampling, **address)
            names, guests = self._served(model) if server else {}, self.run.guests()
            hosted = {seat: roster.policy(f"openai:{names[seat]}", guests.sampling, **address) for seat in names}
            guests.host = hosted.get
            summary = await guarded(playing([policy], progress=progress, server=server, roster=guests), report())
        self._report(label, total, total, "" if measure.name == EXPLOITABILITY else f"score {summary.score.mean:.2f}")

    def _base_of(self, model: str) -> str:
        return self.run.base_model if is_adapter(model) else model

    def _served(self, model: str) -> dict[Seat, str]:
        """The frozen seats that the server of `model` can play too, each with the name that it serves it by."""
        base = self._base_of(model)
        shared = [seat for seat in self._frozen if lies_on(seat.name, base, self.recipe.lora_rank)]
        return {seat: base if same_model(seat.name, base) else os.path.expanduser(seat.name) for seat in shared}

    @cached_property
    def _frozen(self) -> list[Seat]:
        return [seat for seat in guest_tables(self.run.measured_deals, ()) if seat.kind == "hf"]

    def vllm_server(self, model: str) -> VllmServer:
        """`vllm serve` on all of the run's GPUs, which stand idle otherwise."""
        recipe, layout = self.recipe, self.run.layout
        size = recipe.server.tensor_parallel
        copies = 1 if layout.cpu else len(layout.devices) // size  # on a CPU they would only share its cores
        base, served = self._base_of(model), self._served(model)
        flags = [f"--tensor-parallel-size={size}", f"--data-parallel-size={copies}"]
        flags += [f"--max-model-len={self.run.evaluation_context}", f"--max-num-seqs={recipe.server.max_num_seqs}"]
        flags += ["--generation-config=vllm", f"--seed={recipe.seed}"]  # a trainer rewrites the model's own settings
        share = recipe.server.gpu_memory_utilization if layout.mode == "server" else SERVER_MEMORY
        share = min(share, MEMORY_BESIDE_COPIES) if len(self._frozen) > len(served) else share
        flags += [f"--gpu-memory-utilization={share}"]
        flags += serve_flags({"torch_dtype": "auto"} | recipe.flags)
        if adapters := sorted({model, *served.values()} - {base}):
            flags += ["--enable-lora", f"--max-lora-rank={vllm_lora_rank(recipe.lora_rank)}"]
            flags += [f"--max-loras={commands.adapter_slots(len(adapters) - 1)}"] * (len(adapters) > 1)
            flags += ["--lora-modules", *(json.dumps({"name": path, "path": path}) for path in adapters)]
        timeout = max(START_SECONDS, recipe.stall_minutes * 60)
        return VllmServer(base, self.folder.logs / "evaluation_server.log", flags=flags, timeout=timeout)

    def _report(self, label: str, done: int, total: int, note: str = "") -> None:
        Log(self.folder.progress).append({"stage": label, "done": done, "total": total, "note": note})


def _label(stage: str, measure: Measure) -> str:
    return f"{stage.capitalize()} GRPO" + (f", {measure.name}" if measure.name else "")


def main(path: str, *names: str) -> None:
    folder = TrainingFolder(Path(path))
    pulse.attend("the stage")
    try:
        stages = Stages(SwiftBackend(folder.stored_recipe(), folder))
        for name in names:
            getattr(stages, name)()
    except MindgamesError as error:
        sys.exit("mindgames: " + " ".join(str(error).splitlines()))


if __name__ == "__main__":
    main(*sys.argv[1:])
