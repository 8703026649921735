"""`python -m mindgames.swift rollout|rlhf|sft FLAGS`: ms-swift's commands, adapted before they read their flags.

`swift rlhf` connects to the rollout server before it imports any plugin, which is too late where there is no GPU, and
for a server that asks for a secret.
"""

import os
import sys

from mindgames.runtime import pulse

_NAMES = {"rollout": "the rollout server", "rlhf": "the trainer", "sft": "the trainer"}
_TORCHRUN_VARIABLES = ("NPROC_PER_NODE", "NNODES", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT")


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] not in _NAMES:
        sys.exit("usage: python -m mindgames.swift rollout|rlhf|sft [ms-swift's flags]")
    program, *flags = sys.argv[1:]
    launch = {name: os.environ[name] for name in _TORCHRUN_VARIABLES if os.environ.get(name)}
    if program != "rollout" and launch.keys() & {"NPROC_PER_NODE", "NNODES"} and "LOCAL_RANK" not in os.environ:
        torchrun = [sys.executable, "-m", "torch.distributed.run", *(f"--{k.lower()}={v}" for k, v in launch.items())]
        os.execv(sys.executable, [*torchrun, "-m", "mindgames.swift", program, *flags])
    pulse.attend(_NAMES[program])

    from swift import pipelines
    from swift.trainers import TrainerFactory

    from mindgames.core.errors import MindgamesError
    from mindgames.swift.flags import WARM_START
    from mindgames.swift.identify import model_flags
    from mindgames.swift.mends import mend_process

    mend_process()
    is_warm_start = program == "sft" and os.environ.get(WARM_START)
    if program == "sft":
        maker = "sft.make_trainer" if is_warm_start else "mends.make_sft_trainer"
        TrainerFactory.TRAINER_MAPPING["causal_lm"] = f"mindgames.swift.{maker}"
    try:
        if is_warm_start:
            from mindgames.swift.sft import WarmStart

            WarmStart(flags + model_flags(flags)).main()
        else:
            getattr(pipelines, f"{program}_main")(flags + model_flags(flags))
    except MindgamesError as error:
        print(f"\n{error.traceback}mindgames: {error}", file=sys.stderr, flush=True)
        # A rollout in flight, or a rank left in a collective, would keep an orderly exit waiting for ever.
        os._exit(1)


if __name__ == "__main__":
    main()
