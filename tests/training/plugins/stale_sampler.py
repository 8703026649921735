"""Breaks the last server's weight sync as a real fault does: the trainer believes that each adapter has arrived."""

from copy import copy

from swift.rlhf_trainers.vllm_client import VLLMClient


def only_once(send):
    sent = []

    def send_the_first(self, *args, **kwargs):
        reached = copy(self)
        reached.num_servers -= bool(sent)
        sent.append(True)
        if reached.num_servers:
            send(reached, *args, **kwargs)

    return send_the_first


for name in ("update_adapter_flattened_param", "update_adapter_param"):
    setattr(VLLMClient, name, only_once(getattr(VLLMClient, name)))
