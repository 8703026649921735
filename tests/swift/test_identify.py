import json
import shutil

import pytest

from mindgames.core import InputError
from mindgames.swift.identify import model_flags

pytestmark = pytest.mark.slow

TURNS = "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
REPLY = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
HELPFUL = "{% if messages[0].role != 'system' %}{{ '<|im_start|>system\nBe helpful.<|im_end|>\n' }}{% endif %}"
NO_THOUGHT = "{% if add_generation_prompt and enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}"
QWEN3 = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"]}


@pytest.fixture
def flags(player, tmp_path):
    def of(template, *words, **config):
        folder = shutil.copytree(player, tmp_path / "fine-tune")
        (folder / "chat_template.jinja").write_text(template)
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
        return model_flags(["--model", str(folder), *words])

    return of


def test_a_model_known_by_name_is_left_to_ms_swift():
    assert model_flags(["--model", "Qwen/Qwen3-8B"]) == []


def test_a_default_system_message_is_kept(flags):
    assert flags(HELPFUL + TURNS + REPLY) == [
        "--model_type",
        "llama",
        "--template",
        "chatml",
        "--system",
        "Be helpful.",
    ]


def test_a_qwen3_fine_tune_keeps_its_thinking_switch(flags):
    assert flags(TURNS + REPLY + NO_THOUGHT, **QWEN3) == ["--model_type", "qwen3", "--template", "qwen3"]


def test_a_template_that_ms_swift_cannot_match_is_used_itself(flags):
    assert flags("{% for m in messages %}{{ m.content }} ~~ {% endfor %}")[-2:] == ["--template_backend", "jinja"]


def test_a_model_with_no_chat_template_is_asked_for_one(flags):
    with pytest.raises(InputError, match="has no chat template; name one of ms-swift's with --template"):
        flags("")


def test_a_template_that_was_named_stands(flags):
    assert flags("{{ messages }}", "--template", "default") == ["--model_type", "llama"]
