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
    """`fault(number, body)` may give "drop", "garbage", "hang" or an `error` for a POST."""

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
        root = getattr(self.server.brain, "folder", "/not/on/this/machine")
        card = {
            "id": "m",
            "owned_by": self.server.quirks["owner"],
            "root": root,
            "max_model_len": 256,
        }
        self.send(200, {"object": "list", "data": [card]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize":
            return self.send(200, {"tokens": server.brain.oracle.cut(body["prompt"])})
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

    def write(self, prompt, settings, length, truncating):
        plain = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
        return self.server.brain.reply(
            prompt, (UNSENT if truncating else plain) | settings, length, self.number
        )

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
        reply = self.write(body["messages"], body, body["max_completion_tokens"], not own)
        refused = reply.finish == "refusal"
        choice = {
            "message": {"role": "assistant", "refusal" if refused else "content": reply.text},
            "finish_reason": "stop" if refused else reply.finish,
            "logprobs": {"content": self.entries(reply, body["top_logprobs"])}
            if "logprobs" in body
            else None,
        }
        return {"object": "chat.completion", "model": SERVED, "choices": [choice]}

    def v1_completions(self, body):
        quirks, count = self.server.quirks, body.get("logprobs")
        if (count or 0) > quirks["max_logprobs"] or len(body.get("logprob_token_ids", ())) > 128:
            return error(400, message=f"Requested sample logprobs of {count}, which is too many")
        reply = self.write(body["prompt"], body, body["max_tokens"], True)
        choice = {"text": reply.text, "finish_reason": reply.finish, "token_ids": reply.tokens}
        if count:
            raw = reply.lists[0]
            ids = (quirks["named"] and body.get("logprob_token_ids")) or np.argsort(-raw)[:count]
            choice["logprobs"] = {
                "top_logprobs": [{f"token_id:{t}": raw[t] for t in [reply.tokens[0], *ids]}]
            }
        return {"model": "m", "choices": [choice]}

    def v1_messages(self, body):
        system = [{"role": "system", "content": body["system"]}] if "system" in body else []
        reply = self.write(system + body["messages"], body, body["max_tokens"], False)
        reason = {"stop": "end_turn", "length": "max_tokens"}.get(reply.finish, reply.finish)
        content = [{"type": "text", "text": reply.text}] if reply.text else []
        return {"type": "message", "model": SERVED, "content": content, "stop_reason": reason}

    def api_chat(self, body):
        options = body["options"]
        reply = self.write(
            body.get("messages") or body["prompt"], options, options["num_predict"], True
        )
        return {
            "model": SERVED,
            "done": True,
            "done_reason": reply.finish,
            "response": reply.text,
            "message": {"role": "assistant", "content": reply.text},
            "logprobs": self.entries(reply, body["top_logprobs"]) if body.get("logprobs") else None,
        }

    api_generate = api_chat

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
