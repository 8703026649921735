"""Python loads this in each process that a test starts. The models are tiny, so starting is most of what one costs."""

import atexit
import gc
import os
import sys
from importlib.machinery import PathFinder

COMMAND = " ".join(sys.orig_argv)

# Looking for garbage among torch's and ms-swift's modules takes seconds as they load, and again at the exit.
gc.set_threshold(3_000_000)
atexit.register(gc.freeze)

# On a CPU, vLLM would compile two lines of its sampler at each start, whatever --enforce-eager says.
os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")

# These are imported wherever they are installed. A process that does not use one runs as in an install that lacks it.
if "-m mindgames.swift sft " in COMMAND or " --use_vllm false " in COMMAND:
    sys.modules["vllm"] = None
if any(words in COMMAND for words in ("-m mindgames.swift ", "multiprocessing.spawn", "vllm.entrypoints")):
    sys.modules["scipy.signal"] = None  # for vLLM's audio
    if "wandb" not in COMMAND:
        sys.modules["wandb"] = None

# By module, the names that are replaced once it has loaded.
REPLACED = {
    # vLLM fills its cache with zeros as it starts, and takes the size in whole gigabytes. A tiny model needs far less.
    "vllm.platforms.cpu": {"GiB_bytes": 1 << 27},
}
# DeepSpeed would spend a minute compiling a shortcut past gloo, which a GPU never takes.
if os.environ.get("ONLY_GLOO"):
    REPLACED["deepspeed.comm.torch"] = {"build_shm_op": lambda: None}
# A rollout server is three processes, and when they are spawned each imports everything again.
if os.environ.get("FORK_SERVER") and "-m mindgames.swift rollout " in COMMAND:
    import multiprocessing

    multiprocessing.set_start_method("fork")
    REPLACED["vllm.utils.system_utils"] = {"get_mp_context": multiprocessing.get_context}


class Replacer:
    @staticmethod
    def find_spec(name, path, target=None):
        if name not in REPLACED or not (spec := PathFinder.find_spec(name, path)):
            return None
        load = spec.loader.exec_module

        def load_and_replace(module):
            load(module)
            assert REPLACED[name].keys() <= vars(module).keys(), f"{name} has changed"
            vars(module).update(REPLACED[name])

        spec.loader.exec_module = load_and_replace
        return spec


sys.meta_path.insert(0, Replacer)
