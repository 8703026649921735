"""The stages that load a model outside ms-swift: `python -m mindgames.training.ms_swift.stages FOLDER STAGE...`.

They run in a process of their own, so that all of their memory is free again when GRPO starts.
"""

import asyncio
import json
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from time import monotonic

from mindgames.core import Deal, Policy, make_policy
from mindgames.core.errors import MindgamesError
from mindgames.core.files import append_line, drafting
from mindgames.evaluation.baselines import baselines
from mindgames.evaluation.run import Progress, evaluate
from mindgames.evaluation.summary import Summary, read_summary
from mindgames.runtime import pulse
from mindgames.runtime.vllm_server import VllmServer
from mindgames.training.folder import Folder, copy_model
from mindgames.training.ms_swift import plan
from mindgames.training.ms_swift.flags import serve_flags
from mindgames.training.ms_swift.preflight import check_lengths, longest_prompt, model_facts
from mindgames.training.ms_swift.run import LENGTH_KEYS, Run
from mindgames.training.recipe import load_recipe

_REPORT_EVERY = 0.25
_ADAPTER_CONFIG = "adapter_config.json"


class Stages:
    def __init__(self, run: Run) -> None:
        self.run, self.recipe, self.folder = run, run.recipe, run.folder
        self._reported = 0.0

    def build(self) -> None:
        self._report("Small model", 0, 1)
        from mindgames.training.small.model import build_small_model

        recipe = self.recipe
        with drafting(self.folder.base) as draft:
            build_small_model(
                self.run.every_level(), draft, seed=recipe.seed, **recipe.small_model.model_dump(exclude_none=True)
            )
            facts = model_facts(str(draft))
            longest = longest_prompt(facts, self.run.every_level())
            check_lengths(longest, recipe.max_length, recipe.max_tokens, facts.context, LENGTH_KEYS)
        self._report("Small model", 1, 1)

    def imitate(self) -> None:
        from mindgames.training.small.warm_start import warm_start

        settings = self.recipe.warm_start.model_dump(exclude={"source"})

        def on_step(step: int, loss: float) -> None:
            self._report("Warm start", step, settings["steps"], f"loss {loss:.3f}")

        with drafting(self.folder.warm_start) as draft:
            warm_start(self.folder.base, self.run.deals, draft, seed=self.recipe.seed, on_step=on_step, **settings)

    def keep_warm_start(self) -> None:
        _export(self.run.sft_checkpoint, self.folder.warm_start, merge_into=self.run.first_model)
        shutil.rmtree(self.folder.sft)

    def before(self) -> None:
        deals = self.recipe.held_out_deals()
        self._evaluate("Before GRPO", self.run.start_model, deals, self.folder.before, baselines(deals))

    def export(self) -> None:
        """An adapter stays one if others can fetch its base. One for a folder of this machine is merged into it.

        That merge is in float32, since 16-bit weights would round much of GRPO's small update away.
        """
        checkpoint, start = self.folder.last_checkpoint(), self.run.start_model
        assert checkpoint
        _export(checkpoint, self.folder.model, merge_into=start if Path(start).is_dir() else None, dtype="float32")

    def after(self) -> None:
        bots = read_summary(self.folder.before).baselines
        checkpoint = self.folder.last_checkpoint()
        # A GPU would load a merged model in 16 bits, so it gets the adapter, as it did in training.
        as_adapter = checkpoint and (checkpoint / _ADAPTER_CONFIG).exists() and not self.run.in_float32
        self._evaluate(
            "After GRPO",
            str(checkpoint if as_adapter else self.folder.model),
            self.recipe.held_out_deals(),
            self.folder.after,
            bots,
        )

    def _evaluate(self, label: str, model: str, deals: list[Deal], out: Path, bots: dict[str, Summary]) -> None:
        self._report(label, 0, len(deals))
        sampling, layout = self.recipe.evaluation_sampling, self.run.layout
        with drafting(out) as draft, ExitStack() as stack:
            server = None
            if layout.mode == "transformers" or self.run.in_float32:
                policy = make_policy(f"hf:{model}", sampling)
            else:
                server = stack.enter_context(self.vllm_server(model))
                policy = make_policy(f"openai:{model}", sampling, base_url=server.base_url, api_key=server.api_key)
            asyncio.run(self._play(label, deals, policy, draft, bots, server))

    def vllm_server(self, model: str) -> VllmServer:
        """`vllm serve` on all of the run's GPUs, which stand idle otherwise."""
        recipe, layout = self.recipe, self.run.layout
        size = plan.tensor_parallel(recipe, layout)
        copies = 1 if layout.cpu else len(layout.devices) // size  # on a CPU they would only share its cores
        base = self.run.start_model if Path(model, _ADAPTER_CONFIG).exists() else model
        flags = [f"--tensor-parallel-size={size}", f"--data-parallel-size={copies}"]
        flags += [f"--max-model-len={self.run.context}", f"--max-num-seqs={recipe.server.max_num_seqs}"]
        flags += ["--generation-config=vllm", f"--seed={recipe.seed}"]  # a trainer rewrites the model's own settings
        if layout.mode == "server" and recipe.server.gpu_memory_utilization:
            flags += [f"--gpu-memory-utilization={recipe.server.gpu_memory_utilization}"]
        flags += serve_flags({"torch_dtype": "auto"} | recipe.swift | recipe.server.swift)
        if base != model:
            flags += ["--enable-lora", f"--max-lora-rank={plan.vllm_lora_rank(recipe.lora_rank)}"]
            flags += ["--lora-modules", json.dumps({"name": model, "path": model})]
        return VllmServer(base, self.folder.logs / "evaluation_server.log", flags=flags)

    async def _play(
        self,
        label: str,
        deals: list[Deal],
        policy: Policy,
        out: Path,
        bots: dict[str, Summary],
        server: VllmServer | None,
    ) -> None:
        progress, settings = Progress(), {"sampling": self.recipe.evaluation_sampling.model_dump(mode="json")}
        workers = self.recipe.evaluation.workers
        work = evaluate(deals, [policy], out, workers=workers, settings=settings, baselines=bots, progress=progress)
        task = asyncio.ensure_future(server.guard(work) if server else work)
        try:
            while not task.done():
                await asyncio.wait([task], timeout=_REPORT_EVERY)
                self._report(label, progress.finished, len(deals), f"{progress.turns} turns")
            self._report(label, len(deals), len(deals), f"score {task.result().score.mean:.2f}")
        finally:
            await policy.close()

    def _report(self, label: str, done: int, total: int, note: str = "") -> None:
        if done in (0, total) or monotonic() - self._reported > _REPORT_EVERY:
            self._reported = monotonic()
            append_line(self.folder.progress, json.dumps({"stage": label, "done": done, "total": total, "note": note}))


def _export(checkpoint: Path, folder: Path, merge_into: str | None, dtype: str = "auto") -> None:
    if not (merge_into and (checkpoint / _ADAPTER_CONFIG).exists()):
        copy_model(checkpoint, folder)
        return
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    base = AutoModelForCausalLM.from_pretrained(merge_into, dtype=dtype)
    with drafting(folder) as draft:
        PeftModel.from_pretrained(base, checkpoint, torch_device="cpu").merge_and_unload().save_pretrained(draft)
        AutoTokenizer.from_pretrained(merge_into).save_pretrained(draft)


def main(path: str, *names: str) -> None:
    folder = Folder(Path(path))
    pulse.attend("the stage")
    try:
        stages = Stages(Run(load_recipe(folder.recipe), folder))
        for name in names:
            getattr(stages, name)()
    except MindgamesError as error:
        sys.exit("mindgames: " + " ".join(str(error).splitlines()))


if __name__ == "__main__":
    main(*sys.argv[1:])
