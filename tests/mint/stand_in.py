"""A server on loopback that speaks the Tinker API and trains real LoRA adapters on one local model.

By hand: `python -m tests.mint.stand_in MODEL` prints the variables that point `mindgames train` at it.
"""

import base64
import copy
import itertools
import json
import random
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from mindgames.core import Sampling
from mindgames.policies.sampler import sample

MINT_KEY = "sk-stand-in-0123456789"
TINKER_KEY = "tml-stand-in-0123456789"
_LOSS_INPUTS = {"target_tokens", "logprobs", "advantages"}
_MICRO_BATCH = 32
_EXPIRY = base64.urlsafe_b64encode(json.dumps({"exp": 2**33}).encode()).decode()
_JWT = f"eyJ0.{_EXPIRY}.signature"


def _tokens(model_input):
    return [token for chunk in model_input["chunks"] for token in chunk["tokens"]]


class Models:
    """The routes whose answer is a future. One thread runs them all, in order of arrival."""

    def __init__(self, folder):
        self.base = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.adapters, self.optimizers, self.samplers, self.saved = {}, {}, {}, {}
        self.frozen = {}  # by address, the weights that were saved for sampling
        self.numbers = itertools.count()

    def create_model(self, body):
        rank = body["lora_config"]["rank"]
        layers = {
            name.rpartition(".")[2] for name, layer in self.base.named_modules() if type(layer) is torch.nn.Linear
        }
        torch.manual_seed(body["lora_config"].get("seed") or 0)
        model = get_peft_model(copy.deepcopy(self.base), LoraConfig(r=rank, lora_alpha=32, target_modules=list(layers)))
        model_id = f"model-{next(self.numbers)}"
        self.adapters[model_id] = model
        self.optimizers[model_id] = torch.optim.AdamW(p for p in model.parameters() if p.requires_grad)
        return {"model_id": model_id}

    def save_weights_for_sampler(self, body):
        model = self.adapters[body["model_id"]]
        if body.get("path"):
            path = f"tinker://{body['model_id']}/sampler_weights/{body['path']}"
            self.saved[path] = copy.deepcopy(model.state_dict())
            self.frozen[path] = copy.deepcopy(model).merge_and_unload()
            return {"path": path}
        sampler_id = f"sampler-{next(self.numbers)}"
        self.samplers = {sampler_id: copy.deepcopy(model).merge_and_unload()}  # so that stale weights are an error
        return {"path": None, "sampling_session_id": sampler_id}

    def asample(self, bodies):
        """Answer requests that differ only in prompt and seed. With no seed, each reply is drawn afresh."""
        settings = bodies[0]["sampling_params"]
        stop = settings.get("stop") or []
        sampling = Sampling(
            **{key: settings[key] for key in ("temperature", "top_p", "top_k", "max_tokens") if key in settings},
            stop=[text for text in stop if isinstance(text, str)],
        )
        stop_ids = [token for token in stop if isinstance(token, int)]
        replies = sample(
            (self.samplers | self.frozen)[bodies[0]["sampling_session_id"]],
            [_tokens(body["prompt"]) for body in bodies],
            sampling,
            stop_ids,
            seeds=[body["sampling_params"].get("seed", random.random()) for body in bodies],
            decode=self.tokenizer.decode,
        )
        results = []
        for tokens in replies:
            cut_off = len(tokens.reply) == sampling.max_tokens and tokens.reply[-1] not in stop_ids
            reason = "length" if cut_off else "stop"
            results.append(
                {"sequences": [{"tokens": tokens.reply, "logprobs": tokens.logprobs, "stop_reason": reason}]}
            )
        return results

    def forward_backward(self, body):
        model, request = self.adapters[body["model_id"]], body["forward_backward_input"]
        assert request["loss_fn"] == "importance_sampling"
        outputs, total = [], 0.0
        for start in range(0, len(request["data"]), _MICRO_BATCH):
            data = request["data"][start : start + _MICRO_BATCH]
            rows = [torch.tensor(_tokens(datum["model_input"])) for datum in data]
            for row, datum in zip(rows, data, strict=True):
                assert {len(tensor["data"]) for tensor in datum["loss_fn_inputs"].values()} == {len(row)}
            inputs = {
                key: torch.nn.utils.rnn.pad_sequence(
                    [torch.tensor(d["loss_fn_inputs"][key]["data"]) for d in data], True
                )
                for key in data[0]["loss_fn_inputs"]
            }
            logits = model(input_ids=torch.nn.utils.rnn.pad_sequence(rows, True)).logits
            logprobs = logits.log_softmax(-1).gather(-1, inputs["target_tokens"][..., None])[..., 0]
            loss = -((logprobs - inputs["logprobs"]).exp() * inputs["advantages"] * inputs.get("weights", 1)).sum()
            loss.backward()
            total += loss.item()
            outputs += [
                {"logprobs": {"data": values[: len(row)], "dtype": "float32", "shape": [len(row)]}}
                for row, values in zip(rows, logprobs.tolist(), strict=True)
            ]
        metrics = {"loss:sum": total}
        if "weights" in inputs:  # MinT's form
            tokens = sum(sum(datum["loss_fn_inputs"]["weights"]["data"]) for datum in request["data"])
            metrics = {"loss:mean": total / tokens, "num_samples:sum": len(outputs), "num_tokens:sum": tokens}
        return {"loss_fn_output_type": "importance_sampling_loss", "loss_fn_outputs": outputs, "metrics": metrics}

    def optim_step(self, body):
        optimizer, adam = self.optimizers[body["model_id"]], body["adam_params"]
        (group,) = optimizer.param_groups
        group.update(lr=adam["learning_rate"], betas=(adam["beta1"], adam["beta2"]), eps=adam["eps"])
        group.update(weight_decay=adam["weight_decay"])
        norm = torch.nn.utils.get_total_norm([parameter.grad for parameter in group["params"]])
        optimizer.step()
        optimizer.zero_grad()
        return {"metrics": {"grad_norm:last": norm.item()}}

    def save_weights(self, body):
        model_id = body["model_id"]
        path = f"tinker://{model_id}/weights/{body['path']}"
        assert path not in self.saved, f"{path} exists"
        self.saved[path] = copy.deepcopy((self.adapters[model_id].state_dict(), self.optimizers[model_id].state_dict()))
        return {"path": path}

    def load_weights(self, body):
        weights, optimizer = copy.deepcopy(self.saved[body["path"]])
        self.adapters[body["model_id"]].load_state_dict(weights)
        if body["optimizer"]:
            self.optimizers[body["model_id"]].load_state_dict(optimizer)
        return {"path": body["path"]}


class StandIn(ThreadingHTTPServer):
    """With `MINT_KEY` it acts as MinT: it trades the key for a token, ignores seeds and reports `loss:mean`.

    With `TINKER_KEY` it keeps to Tinker's API: it takes seeds, refuses `weights` and reports `loss:sum`.

    `calls` holds each (route, body, result). `tamper(route, body, result)` may wait, or return another result.
    """

    request_queue_size = 1024

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.folder = str(folder)
        self.models = Models(folder)
        self.calls = []
        self.batches = []  # how many sampling requests were waiting at once
        self.tamper = lambda route, body, result: result
        self.down = False
        self.old_sdk_at = None  # the route that refuses the SDK
        self._futures = {}
        self._waiting = []
        self._worker = ThreadPoolExecutor(1)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        self._worker.shutdown(wait=False, cancel_futures=True)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # a killed client is no fault
            super().handle_error(request, client_address)

    def bodies(self, route):
        return [body for called, body, _ in self.calls if called == route]

    def answer(self, route, body, key):
        if key not in (MINT_KEY, TINKER_KEY, _JWT):
            return 401, {"detail": f"Invalid API key {key}"}
        if route == self.old_sdk_at:
            return 400, {"detail": "Your Tinker SDK version is no longer supported"}
        if key != TINKER_KEY:
            for section in ("sampling_params", "lora_config"):
                body.get(section, {}).pop("seed", None)
        if route == "retrieve_future":
            future = self._futures[body["request_id"]]
            return (200, future.result()) if wait([future], 5).done else (408, {"queue_state": "active"})
        if route.startswith("training_runs/"):
            _, model_id, _, name = route.split("/", 3)
            del self.models.saved[f"tinker://{model_id}/{name}"]
            self.models.frozen.pop(f"tinker://{model_id}/{name}", None)
            return 200, {}
        if route == "create_sampling_session" and body.get("base_model"):
            self.models.frozen["base"] = self.models.base
            return 200, {"sampling_session_id": "base"}
        if route == "create_sampling_session":
            known = body["model_path"] in self.models.frozen
            return (200, {"sampling_session_id": body["model_path"]}) if known else (404, {"detail": "No such weights"})
        if route == "forward_backward":
            names = set(body["forward_backward_input"]["data"][0]["loss_fn_inputs"])
            if names != _LOSS_INPUTS | (set() if key == TINKER_KEY else {"weights"}):
                return 400, {"detail": "Could not convert loss function inputs to array record"}
        if hasattr(Models, route):
            return 200, {"request_id": self._start(route, body)}
        model_data = {"model_name": self.folder, "tokenizer_id": self.folder}
        answers = {
            "client/config": {"pjwt_auth_enabled": key == MINT_KEY},
            "auth/token": {"jwt": _JWT},
            "create_session": {"session_id": "session", "type": "create_session"},
            "session_heartbeat": {"type": "session_heartbeat"},
            "get_info": {"model_id": body.get("model_id"), "model_data": model_data},
        }
        self.calls.append((route, body, None))
        return (200, answers[route]) if route in answers else (404, {"detail": "Not Found"})

    def _start(self, route, body):
        request_id = f"request-{next(self.models.numbers)}"
        future = self._futures[request_id] = Future()
        if route == "asample":
            self._waiting.append((body, future))
            self._worker.submit(self._sample_waiting)
        else:
            self._worker.submit(self._run, route, [(body, future)], lambda: [getattr(self.models, route)(body)])
        return request_id

    def _sample_waiting(self):
        batches = {}
        while self._waiting:
            body, future = self._waiting.pop(0)
            kind = json.dumps([body["sampling_session_id"], body["sampling_params"] | {"seed": None}])
            batches.setdefault(kind, []).append((body, future))
            if not self._waiting:
                time.sleep(0.02)  # for the rest of a burst
        for batch in batches.values():
            self.batches.append(len(batch))
            self._run("asample", batch, lambda batch=batch: self.models.asample([body for body, _ in batch]))

    def _run(self, route, jobs, compute):
        try:
            results = compute()
        except Exception as error:
            results = [{"error": repr(error), "category": "user"}] * len(jobs)
        for (body, future), result in zip(jobs, results, strict=True):
            self.calls.append((route, body, result))
            future.set_result(self.tamper(route, body, result))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self._read() or "{}")
        if self.server.down:
            self.close_connection = True
            return
        status, result = self.server.answer(self.path.removeprefix("/api/v1/"), body, self.headers["X-API-Key"])
        payload = json.dumps(result).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_DELETE = do_POST

    def _read(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, *args):
        pass


if __name__ == "__main__":
    server = StandIn(sys.argv[1])
    print(f"export MINT_BASE_URL={server.url} MINT_API_KEY={MINT_KEY}", flush=True)
    with suppress(KeyboardInterrupt):
        threading.Event().wait()
