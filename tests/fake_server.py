"""A loopback server that speaks the documented formats of OpenAI, Anthropic, Ollama and vLLM.

Its replies come from a real model through transformers' warpers. A setting that a request leaves
out takes a default that truncates, as on the real servers.
"""

import json
import threading
import time
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np

SERVED = "served-model-0613"
UNSENT = {"temperature": 0.8, "top_k": 3, "top_p": 0.9, "min_p": 0.05}


def error(status, kind="", message="No.", **headers):
    return (
        status,
        {"type": "error", "error": {"type": kind, "code": kind, "message": message}},
        headers,
    )


class Fake(ThreadingHTTPServer):
    """`fault(number, body)` may give "drop", "garbage", "hang" or an `error` for a POST.

    Among the `quirks`, `efforts` and `types` are the values that the model takes for OpenAI's
    `reasoning_effort` and Anthropic's `thinking`; with none, the field is unknown. `describes` has
    Anthropic's card list them, `family` is Ollama's, and `budgets` says whether vLLM takes one.
    `card` adds to the model's entry in the list, and `preamble` to what vLLM's template renders.
    """

    daemon_threads = True
    request_queue_size = 256

    def __init__(self, brain=None, fault=None, latency=0.0, **quirks):
        super().__init__(("127.0.0.1", 0), Handler)
        self.brain, self.fault, self.latency = brain or Parrot(), fault, latency
        self.quirks = {
            "owner": "system",
            "max_logprobs": 20,
            "named": True,
            "shows_end": False,
            "efforts": ("none", "low", "medium", "high"),
            "types": ("disabled", "enabled"),
            "describes": True,
            "family": "qwen3",
            "budgets": True,
            "card": {},
            "preamble": "",
        } | quirks
        self.seen, self.answered, self.lock = [], 0, threading.Lock()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client that is killed leaves broken pipes."""


class Parrot:
    """Says the next of `texts`, with {} standing for the number of the request.

    `finish` is the reason that it gives, or a function from the request's number to one.
    """

    def __init__(self, *texts, finish="stop"):
        self.texts, self.finish = texts or ["1"], finish

    def reply(self, prompt, settings, length, number):
        text = self.texts[number % len(self.texts)].format(number)
        finish = self.finish(number) if callable(self.finish) else self.finish
        return SimpleNamespace(text=text, finish=finish, tokens=[], lists=[])


class Thinker:
    """Says `text`, after thinking for `tokens` where it is let to. That counts against the cap."""

    def __init__(self, text="7", tokens=50):
        self.text, self.tokens = text, tokens

    def reply(self, prompt, settings, length, number):
        spent = min(self.tokens, length) if settings["thinks"] else 0
        text, finish = ("", "length") if spent == length else (self.text, "stop")
        thought = "Maybe 3." if spent else ""
        return SimpleNamespace(
            text=text, finish=finish, tokens=[], lists=[], thought=thought, spent=spent
        )


class Brain:
    def __init__(self, folder):
        from oracle import Oracle

        self.folder, self.oracle = folder, Oracle(folder, ["</s>", "<|done|>"])
        self.lock, self.next = threading.Lock(), cache(self._next)
        self.name = cache(lambda token: self.oracle.tokenizer.decode([token]))

    def tokens(self, prompt):
        if isinstance(prompt, str):
            return self.oracle.prompt(prompt, raw=True)
        if isinstance(prompt[0], int):
            return tuple(prompt)
        if prompt[-1]["role"] == "assistant":
            return self.oracle.prompt(prompt[:-1], prefill=prompt[-1]["content"])
        return self.oracle.prompt(prompt)

    def _next(self, tokens, temperature, top_k, top_p, min_p, penalty):
        from oracle import warp

        logits = self.oracle.logits(tokens, ())
        filters = {"top_k": top_k if top_k > 0 else None, "top_p": top_p, "min_p": min_p or None}
        setting = SimpleNamespace(
            temperature=temperature, stack="vllm", repetition_penalty=penalty, **filters
        )
        return warp(logits, setting, [tokens])[0].numpy(), logits[0].double().log_softmax(
            -1
        ).numpy()

    def reply(self, prompt, settings, length, number):
        random, written, lists = np.random.default_rng(settings.get("seed", number)), [], []
        penalty = settings.get("repetition_penalty", settings.get("repeat_penalty"))
        with self.lock:
            tokens = self.tokens(prompt)
            while len(written) < length and not set(written) & set(self.oracle.ends):
                p, raw = self.next(
                    (*tokens, *written), *(settings[name] for name in UNSENT), penalty
                )
                written.append(int(random.choice(len(p), p=p)))
                lists.append(raw)
            ended = written[-1] in self.oracle.ends
            text = self.oracle.tokenizer.decode(written[: -1 if ended else None])
        return SimpleNamespace(
            text=text, finish="stop" if ended else "length", tokens=written, lists=lists
        )


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # one packet for the headers and the body

    def log_message(self, *_):
        pass

    def send(self, status, body, headers=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        quirks = self.server.quirks
        if self.path == "/v1/models/m":
            kinds = "disabled", "between_tools", "enabled", "adaptive"
            types = {kind: {"supported": kind in quirks["types"]} for kind in kinds}
            card = {"id": "m", "capabilities": {"thinking": {"types": types}}}
            return self.send(*((200, card) if quirks["describes"] else error(404)))
        if self.path == "/api/tags":
            return self.send(200, {"models": []})
        root = getattr(self.server.brain, "folder", "/not/on/this/machine")
        card = {
            "id": "m",
            "owned_by": self.server.quirks["owner"],
            "root": root,
            "max_model_len": 256,
            **quirks["card"],
        }
        return self.send(200, {"object": "list", "data": [card]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.send(200, {"tokens": self.tokenize(body)})
        if self.path == "/api/show":
            details = {"family": server.quirks["family"]}
            return self.send(200, {"details": details, "model_info": {}})
        with server.lock:
            self.number = len(server.seen)
            server.seen.append(
                SimpleNamespace(body=body, headers=self.headers, at=time.monotonic())
            )
        time.sleep(server.latency)
        fault = server.fault and server.fault(self.number, body)
        if fault in ("drop", "hang"):
            time.sleep(1.5 * (fault == "hang"))
            self.close_connection = True
            return None
        if fault:
            return self.send(*((200, b'{"choices": [{"mess') if fault == "garbage" else fault))
        answer = getattr(self, self.path.strip("/").replace("/", "_"))(body)
        with server.lock:
            server.answered += 1
        return self.send(*(answer if isinstance(answer, tuple) else (200, answer)))

    def tokenize(self, body):
        brain = self.server.brain
        if "prompt" in body:
            return brain.oracle.cut(body["prompt"])
        return [*brain.oracle.cut(self.server.quirks["preamble"]), *brain.tokens(body["messages"])]

    def write(self, prompt, settings, length, truncating, thinks=False):
        plain = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
        settings = (UNSENT if truncating else plain) | settings | {"thinks": thinks}
        reply = self.server.brain.reply(prompt, settings, length, self.number)
        return SimpleNamespace(**{"thought": "", "spent": 0} | vars(reply))

    def reasoning(self, body):
        """Whether the model thinks under this chat completion's fields, or else their refusal."""
        owner, efforts = (self.server.quirks[name] for name in ("owner", "efforts"))
        if owner == "deepseek":
            return body.get("thinking") != {"type": "disabled"}
        if owner in ("vllm", "llamacpp", "sglang"):
            if "thinking_token_budget" in body and not self.server.quirks["budgets"]:
                return error(400, message="thinking_token_budget needs a reasoning parser")
            return body.get("chat_template_kwargs", {}).get("enable_thinking", True)
        effort = body.get("reasoning_effort")
        if effort and not efforts:
            return error(400, message="Unrecognized request argument supplied: reasoning_effort")
        if effort and effort not in efforts:
            return error(400, message=f"'reasoning_effort' cannot be {effort!r}; use {efforts}")
        thinks = bool(efforts) and effort != "none"
        fixed = {"temperature", "top_p", "logprobs", "frequency_penalty"} & set(body)
        if thinks and fixed and owner == "system":
            return error(400, message=f"Unsupported parameter: {fixed}")
        return thinks

    def entries(self, reply, count):
        brain, quirks = self.server.brain, self.server.quirks

        def entry(token, raw):
            value = -9999.0 if quirks.get("placeholders") else raw[token]
            return {
                "token": brain.name(token),
                "logprob": value,
                "bytes": list(brain.name(token).encode()),
            }

        steps = list(zip(reply.tokens, reply.lists, strict=True))
        if reply.finish == "stop" and not quirks["shows_end"]:
            steps = steps[:-1]
        return [
            entry(token, raw)
            | {"top_logprobs": [entry(int(t), raw) for t in np.argsort(-raw)[:count]]}
            for token, raw in steps
        ]

    def v1_chat_completions(self, body):
        own = self.server.quirks["owner"] == "system"
        if own and (unknown := {"top_k", "min_p"} & set(body)):
            return error(400, message=f"Unrecognized request argument supplied: {unknown}")
        if body.get("top_logprobs", 0) > self.server.quirks["max_logprobs"]:
            return error(400, message="Invalid value for 'top_logprobs'.")
        if isinstance(thinks := self.reasoning(body), tuple):
            return thinks
        is_deepseek = self.server.quirks["owner"] == "deepseek"
        cap = body.get("max_tokens") or (8192 if is_deepseek else body["max_completion_tokens"])
        reply = self.write(body["messages"], body, cap, not own, thinks)
        refused = reply.finish == "refusal"
        choice = {
            "message": {"role": "assistant", "refusal" if refused else "content": reply.text},
            "finish_reason": "stop" if refused else reply.finish,
            "logprobs": {"content": self.entries(reply, body["top_logprobs"])}
            if "logprobs" in body
            else None,
        }
        if reply.thought and not own:  # OpenAI only counts it
            choice["message"]["reasoning_content" if is_deepseek else "reasoning"] = reply.thought
        usage = {"completion_tokens_details": {"reasoning_tokens": reply.spent}}
        return {"object": "chat.completion", "model": SERVED, "choices": [choice], "usage": usage}

    def v1_completions(self, body):
        quirks, count = self.server.quirks, body.get("logprobs")
        if (count or 0) > quirks["max_logprobs"] or len(body.get("logprob_token_ids", ())) > 128:
            return error(400, message=f"Requested sample logprobs of {count}, which is too many")
        reply = self.write(body["prompt"], body, body["max_tokens"], True)
        choice = {"text": reply.text, "finish_reason": reply.finish, "token_ids": reply.tokens}
        if count:
            named = quirks["named"] and body.get("logprob_token_ids")
            steps = list(zip(reply.tokens, reply.lists, strict=True))
            choice["logprobs"] = {
                "tokens": [f"token_id:{token}" for token, _ in steps],
                "token_logprobs": [raw[token] for token, raw in steps],
                "top_logprobs": [
                    {f"token_id:{t}": raw[t] for t in [token, *(named or np.argsort(-raw)[:count])]}
                    for token, raw in steps
                ],
            }
        return {"model": "m", "choices": [choice]}

    def v1_messages(self, body):
        system = [{"role": "system", "content": body["system"]}] if "system" in body else []
        types, kind = self.server.quirks["types"], body.get("thinking", {}).get("type")
        if kind and not types:
            return error(400, message="thinking: Extra inputs are not permitted")
        if kind and kind not in types:
            return error(400, message=f'"thinking.type.{kind}" is not supported for this model.')
        thinks = kind in ("enabled", "adaptive") or (kind is None and "adaptive" in types)
        reply = self.write(system + body["messages"], body, body["max_tokens"], False, thinks)
        reason = {"stop": "end_turn", "length": "max_tokens"}.get(reply.finish, reply.finish)
        content = [{"type": "text", "text": reply.text}] if reply.text else []
        if reply.thought:
            content.insert(0, {"type": "thinking", "thinking": reply.thought, "signature": "s"})
        usage = {"output_tokens_details": {"thinking_tokens": reply.spent}}
        answer = {"model": SERVED, "content": content, "stop_reason": reason, "usage": usage}
        return {"type": "message", **answer}

    def api_chat(self, body):
        options = body["options"]
        thinks = body.get("think", True) or self.server.quirks["family"] == "gptoss"
        reply = self.write(
            body.get("messages") or body["prompt"], options, options["num_predict"], True, thinks
        )
        return {
            "model": SERVED,
            "done": True,
            "done_reason": reply.finish,
            "response": reply.text,
            "message": {"role": "assistant", "content": reply.text, "thinking": reply.thought},
            "logprobs": self.entries(reply, body["top_logprobs"]) if body.get("logprobs") else None,
        }

    api_generate = api_chat

    def v1_systemone(self, body):
        """The brain is a function from a state and a question to the options' probabilities."""
        answers = {}
        for name, question in body["questions"].items():
            shares = self.server.brain(body["state"], question)
            top = max(shares, key=shares.get)
            answers[name] = {
                "type": "choice",
                "choice": top,
                "confidence": shares[top],
                "probabilities": dict(sorted(shares.items())),
            }
        usage = {"input_tokens": 1, "output_tokens": 0}
        return {"model": SERVED, "answers": answers, "usage": usage}

    def v1_embeddings(self, body):
        vectors = self.api_embed(body)["embeddings"]
        return {
            "model": SERVED,
            "data": [{"index": i, "embedding": v} for i, v in enumerate(vectors)][::-1],
        }

    def api_embed(self, body):
        return {
            "embeddings": [[text.count(c) + 0.5 for c in "aeiost019"] for text in body["input"]]
        }
