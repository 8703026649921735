"""A conversation with an async tool, and an untrained Qwen3 whose few words are thoughts and calls, good and bad."""

import asyncio
import os

import mindgames
from mindgames.core import Deal, Ending
from mindgames.core.dialogue import tools_of

THOUGHT = "<think>\nhm\n</think>\n\n"
CALLS = [f'<tool_call>\n{{"name": "add", "arguments": {{"n": {n}}}}}\n</tool_call>' for n in ("1", "2", "")]
MAX_PROMPT = 240


class LedgerOptions(mindgames.Conversation.options_class):
    log: str = ""  # a file that hears of every start and close
    padding: int = 0


class Ledger(mindgames.Conversation):
    options_class = LedgerOptions

    async def start(self):
        self.total = 0
        self.note("start")

    async def close(self):
        self.note("close")

    def note(self, event):
        with open(self.options.log or os.devnull, "a") as file:
            file.write(f"{os.getpid()} {event}\n")

    def opening(self):
        return f"Add {self.rng.randint(1, 9)}"

    @mindgames.tool
    async def add(self, n: int):
        """Add to the total."""
        await asyncio.sleep(0.001)
        self.total += n
        return f"{self.total}{'.' * self.options.padding}"

    def respond(self, reply):
        return mindgames.Response("More" + "." * self.options.padding, self.total / 10)


def ledger(**options):
    return Deal(f"{__file__}:Ledger", None, {"max_steps": 2, "max_calls": 3} | options)


def build_talker(parent):
    import torch
    from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM
    from trl.chat_template_utils import qwen3_chat_template

    from mindgames.policies.template import Template

    backend = Tokenizer(models.BPE({b: n for n, b in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    markers = {"eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=qwen3_chat_template, **markers)
    game = mindgames.make(ledger().game)
    rules = Template(tokenizer).text([{"role": "user", "content": "\0"}], tools_of(game)).partition("\0")[0]
    words = [THOUGHT, *CALLS, " word"]
    phrases = [
        rules,
        "user\n<tool_response>\n",
        "\n</tool_response>",
        "assistant\n",
        "Error: the call is not valid JSON",
    ]
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in (*words, *phrases)])
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "max_position_embeddings": 1024}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 32, "initializer_range": 0.1}
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = Qwen3ForCausalLM(
            Qwen3Config(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes, **heads)
        )
        # The first dimension is large at every position, and so acts as a bias towards the words.
        model.model.embed_tokens.weight[:, 0], model.lm_head.weight[:, 0] = 3, -4
        said = tokenizer.convert_tokens_to_ids([*words, tokenizer.eos_token])
        model.lm_head.weight[said, 0] = torch.tensor([0.1, 0, 0, -0.1, 0, 0.2])
    for part in (model, tokenizer):
        part.save_pretrained(parent / "Qwen3-0.6B")
    return parent / "Qwen3-0.6B"


def assert_varied(episodes):
    """The cases in which text and ids part were played, and the seat's next turn went on from each."""
    pairs = [pair for episode in episodes for pair in zip(episode.turns, episode.turns[1:], strict=False)]
    continued = [turn for turn, following in pairs if following.reply.tokens.earlier]
    assert any(turn.reply.text.startswith(THOUGHT) for turn in continued)
    assert any(turn.reply.finish_reason == "length" for turn in continued)
    assert any("not valid JSON" in (turn.error or "") for turn in continued)
    assert any(turn.answers[0]["content"] in ("1", "2") for turn in continued)
    assert any(not following.reply.tokens.earlier for _, following in pairs), "no reasoning was dropped"
    assert any(episode.ending == Ending.CONTEXT and episode.turns for episode in episodes)
    tokens = [turn.reply.tokens for episode in episodes for turn in episode.turns]
    assert max(each.earlier + len(each.prompt) for each in tokens) <= MAX_PROMPT
