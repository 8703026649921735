"""`--system` on ms-swift's own command line, read by its own parser."""

import pytest

from mindgames.core import read_episodes
from mindgames.swift import identify
from tests.swift.harness import TETRIS, build, flags_for

pytestmark = pytest.mark.slow


def dealt(trainer):
    return {deal.options.get("system_prompt") for deal, _ in trainer.learner.deal(0).matches}


def test_a_file_goes_ahead_of_the_rules(player, tmp_path):
    (tmp_path / "advice.txt").write_text("Be brief.")
    flags = flags_for(player, tmp_path, [TETRIS], system=tmp_path / "advice.txt", generation_batch_size=4)
    build(flags).train()
    opening = next(read_episodes(tmp_path / "rollouts")).turns[0].messages[0]["content"]
    assert opening.startswith("Be brief.")


def test_a_templates_own_system_message_is_not_the_users(player, tmp_path, monkeypatch):
    flags = flags_for(player, tmp_path, [TETRIS], model_type=None, template=None)
    assert dealt(build(flags | {"model_type": "llama", "template": "qwen"})) == {None}  # it has a default

    monkeypatch.setattr(identify, "_default_system", lambda tokenizer: "Be helpful, as shipped.")
    *_, flag, supplied = words = identify.model_flags(["--model", str(player)])
    assert flag == "--system" and supplied == "Be helpful, as shipped."
    named = {name.removeprefix("--"): value for name, value in zip(words[::2], words[1::2], strict=True)}
    assert dealt(build(flags | named)) == {None}
