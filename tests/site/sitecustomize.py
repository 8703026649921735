"""Python loads this in each process that a test starts. The models are tiny, so starting is most of what one costs."""

import atexit
import gc
import os
import sys

# Looking for garbage among torch's and ms-swift's modules takes seconds as they load, and again at the exit.
gc.set_threshold(1_000_000)
atexit.register(gc.freeze)

# On a CPU, vLLM would compile two lines of its sampler at each start, whatever --enforce-eager says.
os.environ.setdefault("TORCH_COMPILE_DISABLE", "1")

# trl imports vLLM wherever it is installed. A trainer that does not use it runs as in an install that lacks it.
if any(words in " ".join(sys.orig_argv) for words in ("-m mindgames.swift sft ", " --use_vllm false ")):
    sys.modules["vllm"] = None
