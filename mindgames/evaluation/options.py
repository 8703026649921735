"""The options of `mindgames eval` that are fields of its `Job`. Typer reads each one's help, and pydantic its bounds.

`mindgames --help` loads this module, so it imports neither pydantic nor the rest of the package.
"""

from pathlib import Path
from typing import Annotated

from annotated_types import Ge, Gt, Le, MinLen
from typer import Option

EPISODES = 100
MAX_EPISODES = 1_000_000


class JobOptions:
    policy: Annotated[
        list[str],
        Option(metavar="SPEC", help="bot:NAME, openai:MODEL, hf:MODEL or human; once, or once for each seat"),
        MinLen(1),
    ]
    out: Annotated[Path, Option(metavar="DIR", help="The run's folder. The same command resumes it")]
    episodes: Annotated[
        int | None,
        Option("--episodes", "--limit", help=f"How many deals  [default: {EPISODES}, or every row]"),
        Ge(1),
        Le(MAX_EPISODES),
    ] = None
    seed: Annotated[int, Option(help="The first deal's seed; the others count up"), Ge(0)] = 0
    dataset: Annotated[Path | None, Option(metavar="FILE", help="Take the deals from a dataset's rows")] = None
    repeats: Annotated[int, Option(help="How often each deal is played"), Ge(1), Le(1024)] = 1
    rotate_seats: Annotated[bool, Option("--rotate-seats", help="Play each deal once from each seat")] = False
    workers: Annotated[int, Option(help="How many episodes are played at once"), Ge(1), Le(4096)] = 16
    baselines: Annotated[bool, Option(help="Also play the game's bots on the same deals")] = True
    system_prompt: Annotated[str | None, Option(metavar="TEXT", help="Your text, ahead of the game's rules")] = None

    base_url: Annotated[
        list[str],
        Option(metavar="URL", help="The endpoint; once, or once for each openai: policy  [default: $OPENAI_BASE_URL]"),
    ] = []
    api_key_env: Annotated[
        list[str],
        Option(
            metavar="NAME", help="The key's variable; once, or once for each openai: policy  [default: OPENAI_API_KEY]"
        ),
    ] = []
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="The longest wait for one request  [default: 3600]"), Gt(0)
    ] = None
    attempts: Annotated[
        int | None,
        Option(help="The most requests for one turn, before its episode fails  [default: 20]"),
        Ge(1),
        Le(100),
    ] = None
    requests_per_minute: Annotated[
        float | None, Option(help="A limit for all seats together, retries included"), Gt(0)
    ] = None
    max_cost: Annotated[float | None, Option(help="Send no request once the folder has cost this much"), Gt(0)] = None
    price: Annotated[
        tuple[float, float] | None,
        Option(metavar="IN OUT", min=0, help="The price of a million tokens, if the endpoint reports no cost"),
    ] = None
    seed_turns: Annotated[
        bool, Option("--seed-turns", help="Send a seed with each request, so that vLLM repeats its replies")
    ] = False

    serve: Annotated[bool, Option("--serve", help="Start vLLM for the first openai: policy, and stop it")] = False
    vllm_flags: Annotated[str, Option(metavar="TEXT", help="Further flags for `vllm serve`")] = ""
    vllm_log: Annotated[Path | None, Option(metavar="FILE", help="The server's log  [default: DIR/vllm.log]")] = None
    host: Annotated[str, Option(help="Where the server listens")] = "127.0.0.1"
    port: Annotated[int | None, Option(help="The server's port  [default: a free one]"), Ge(1), Le(65535)] = None
    restarts: Annotated[int, Option(help="How often a crashed server is started again"), Ge(0)] = 3
