"""With RECORDED set, a trainer's first batch is a fixed one, so that runs can be compared. Later ones are played.

The sampler plays the first too, so every weight sync takes place. Games come from the file that the variable names.
"""

import os

from mindgames import read_episodes
from mindgames.swift import rollouts, served
from mindgames.swift.base import BaseTrainer


def replaying(play):
    def start(self, *args):
        wait = play(self, *args)
        if "RECORDED" not in os.environ or self._trainer.state.global_step:
            return wait
        return lambda: rollouts.shared_out(list(read_episodes(os.environ["RECORDED"])), wait().seconds)

    return start


def with_fixed_replies(self, samples):
    samples = generate(self, samples)
    for number, sample in enumerate(samples if "RECORDED" in os.environ and not self.state.global_step else ()):
        reply = sample.messages[0]["content"] * (number % self.num_generations + 1)
        sample.messages[-1]["content"] = reply
        sample.response_token_ids = [self.template.tokenizer.encode(reply)]
        sample.response_loss_mask, sample.rollout_logprobs = [], []
        sample.finish_reason = "stop"
    return samples


for kind in (served.ServerRollouts, rollouts.LocalRollouts):
    kind.start = replaying(kind.start)
generate, BaseTrainer._generate_completions = BaseTrainer._generate_completions, with_fixed_replies
