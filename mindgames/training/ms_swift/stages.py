"""The stages that load a model outside ms-swift: `python -m mindgames.training.ms_swift.stages FOLDER FORM STAGE...`.

They run in a process of their own, so that all of their memory is free again when GRPO starts.
"""

import asyncio
import json
import os
import shutil
import sys
from contextlib import nullcontext
from functools import cached_property, partial
from pathlib import Path
from time import monotonic
from typing import Any, NoReturn

from mindgames.core import Roster, Seat
from mindgames.core.errors import MindgamesError
from mindgames.core.files import drafting
from mindgames.evaluation.run import Progress
from mindgames.policies.adapters import ADAPTER_CONFIG, lies_on, same_model
from mindgames.runtime import pulse
from mindgames.runtime.log import Log
from mindgames.runtime.vllm_server import VllmServer
from mindgames.runtime.waiting import guarded
from mindgames.training.folder import TrainingFolder, copy_model, unfinished
from mindgames.training.guests import calls_an_api, guest_tables
from mindgames.training.measures import EXPLOITABILITY, Measure
from mindgames.training.ms_swift import commands
from mindgames.training.ms_swift.backend import SwiftBackend
from mindgames.training.ms_swift.flags import serve_flags
from mindgames.training.ms_swift.preflight import check_lengths, longest_prompt, model_facts
from mindgames.training.recipe import load_recipe

_REPORT_EVERY = 0.25


class Stages:
    def __init__(self, run: SwiftBackend) -> None:
        self.run, self.recipe, self.folder = run, run.recipe, run.folder
        self._reported = ("", 0.0)

    def build(self) -> None:
        self._report("Small model", 0, 1)
        from mindgames.training.small.model import build_small_model

        recipe, sizes = self.recipe, self.recipe.small_model.model_dump(exclude={"quick_start"}, exclude_none=True)
        with drafting(self.folder.base) as draft:
            facts = model_facts(str(build_small_model(self.run.levels, draft, seed=recipe.seed, **sizes)))
            check_lengths(longest_prompt(facts, self.run.levels), recipe, facts.context)
            self.run.check_warm_rows(facts, print)
        self._report("Small model", 1, 1)

    def imitate(self) -> None:
        from mindgames.training.small.warm_start import warm_start

        settings = self.recipe.warm_start.model_dump(exclude={"source"})
        settings["quick"] = self.recipe.small_model.quick_start

        def on_step(step: int, loss: float) -> None:
            self._report("Warm start", step, settings["steps"], f"loss {loss:.3f}")

        with drafting(self.folder.warm_start) as draft:
            warm_start(self.folder.base, self.run.deals, draft, seed=self.recipe.seed, on_step=on_step, **settings)

    def keep_warm_start(self) -> None:
        _export(self.run.sft_checkpoint, self.folder.warm_start, merge_into=self.run.first_model)
        shutil.rmtree(self.folder.sft)

    def before(self) -> None:
        self._evaluate("before", self.run.start_model)

    def export(self) -> None:
        """An adapter stays one if others can fetch its base. One for a folder of this machine is merged into it.

        That merge is in float32, since 16-bit weights would round much of GRPO's small update away.
        """
        checkpoint, start = self.folder.last_checkpoint(), self.run.start_model
        assert checkpoint
        _export(checkpoint, self.folder.model, merge_into=start if Path(start).is_dir() else None, dtype="float32")

    def after(self) -> None:
        checkpoint = self.folder.last_checkpoint()
        # A GPU would load a merged model in 16 bits, so it gets the adapter, as it did in training.
        as_adapter = checkpoint and (checkpoint / ADAPTER_CONFIG).exists() and not self.run.in_float32
        self._evaluate("after", str(checkpoint if as_adapter else self.folder.model))

    def _evaluate(self, stage: str, model: str) -> None:
        """One start of vLLM serves all of the measures."""
        server = None if self.run.layout.mode == "transformers" or self.run.in_float32 else self.vllm_server(model)
        waiting = [measure for measure in self.run.measures if not measure.folder(stage).exists()]
        self._report(_label(stage, waiting[0]), 0, len(waiting[0].deals))
        playings = [self.run.evaluation(m, stage, {"sampling": m.sampling.model_dump(mode="json")}) for m in waiting]

        async def play_all() -> None:
            for measure, playing in zip(waiting, playings, strict=True):
                out, is_paid = measure.folder(stage), calls_an_api(measure.deals)  # then its turns outlast a stop
                with nullcontext(unfinished(out)) if is_paid else drafting(out) as draft:
                    await self._play(partial(playing, out=draft), _label(stage, measure), measure, model, server)
                if is_paid:
                    draft.rename(out)

        asyncio.run(server.serve(play_all) if server else play_all())

    async def _play(
        self, playing: partial[Any], label: str, measure: Measure, model: str, server: VllmServer | None
    ) -> None:
        # A model that thinks whatever its template is told does so in training too, and is measured as it is.
        address = {"base_url": server.base_url, "api_key": server.api_key, "optional": ["thinking"]} if server else {}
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
        return self.run.start_model if Path(model, ADAPTER_CONFIG).exists() else model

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
        size = commands.tensor_parallel(self.run.served, layout)
        copies = 1 if layout.cpu else len(layout.devices) // size  # on a CPU they would only share its cores
        base, served = self._base_of(model), self._served(model)
        flags = [f"--tensor-parallel-size={size}", f"--data-parallel-size={copies}"]
        flags += [f"--max-model-len={self.run.evaluation_context}", f"--max-num-seqs={recipe.server.max_num_seqs}"]
        flags += ["--generation-config=vllm", f"--seed={recipe.seed}"]  # a trainer rewrites the model's own settings
        asked = recipe.server.gpu_memory_utilization if layout.mode == "server" else None
        if share := asked or commands.Room(copies=len(self._frozen) - len(served)).server_memory:
            flags += [f"--gpu-memory-utilization={share}"]
        flags += serve_flags({"torch_dtype": "auto"} | recipe.flags)
        if adapters := sorted({model, *served.values()} - {base}):
            flags += ["--enable-lora", f"--max-lora-rank={commands.vllm_lora_rank(recipe.lora_rank)}"]
            flags += [f"--max-loras={commands.Room(len(adapters) - 1).slots}"] * (len(adapters) > 1)
            flags += ["--lora-modules", *(json.dumps({"name": path, "path": path}) for path in adapters)]
        return VllmServer(base, self.folder.logs / "evaluation_server.log", flags=flags)

    def _report(self, label: str, done: int, total: int, note: str = "") -> None:
        if done == total or label != self._reported[0] or monotonic() - self._reported[1] > _REPORT_EVERY:
            self._reported = label, monotonic()
            Log(self.folder.progress).append({"stage": label, "done": done, "total": total, "note": note})


def _label(stage: str, measure: Measure) -> str:
    return f"{stage.capitalize()} GRPO" + (f", {measure.name}" if measure.name else "")


def _export(checkpoint: Path, folder: Path, merge_into: str | None, dtype: str = "auto") -> None:
    if not (merge_into and (checkpoint / ADAPTER_CONFIG).exists()):
        copy_model(checkpoint, folder)
        return
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    base = AutoModelForCausalLM.from_pretrained(merge_into, dtype=dtype)
    with drafting(folder) as draft:
        PeftModel.from_pretrained(base, checkpoint, torch_device="cpu").merge_and_unload().save_pretrained(draft)
        AutoTokenizer.from_pretrained(merge_into).save_pretrained(draft)


def main(path: str, form: str, *names: str) -> None:
    folder = TrainingFolder(Path(path), flat=form == "flat")
    pulse.attend("the stage")
    try:
        stages = Stages(SwiftBackend(load_recipe(folder.recipe), folder))
        for name in names:
            getattr(stages, name)()
    except MindgamesError as error:
        sys.exit("mindgames: " + " ".join(str(error).splitlines()))


if __name__ == "__main__":
    main(*sys.argv[1:])
