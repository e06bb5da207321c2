"""What a live model costs beside a loaded one: `pick`, and the fingerprint that begins each job."""

import time
from statistics import median

import peft
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import lmchoice
from lmchoice.backends.huggingface import fingerprint

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ASKED = "Is the sun a planet? Answer yes or no.", ["yes", "no"]
ROUNDS = 7


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    network, inner = (
        AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32) for _ in range(2)
    )
    lora = peft.get_peft_model(inner, peft.LoraConfig(target_modules="all-linear"))
    loaded = lmchoice.load(MODEL, device="cpu", precision="float32")
    live, adapted = (lmchoice.load(model, tokenizer=tokenizer) for model in (network, lora))

    def after_a_change() -> None:
        network.model.norm.weight.data.mul_(1.0001)
        lmchoice.pick(live, *ASKED, reply="direct")

    cases = {
        "fingerprint of the weights": lambda: fingerprint.of_network(network),
        "fingerprint of the tokenizer": lambda: fingerprint.of_tokenizer(tokenizer),
        "pick, loaded": lambda: lmchoice.pick(loaded, *ASKED, reply="direct"),
        "pick, live": lambda: lmchoice.pick(live, *ASKED, reply="direct"),
        "pick, live, after a change": after_a_change,
        "pick, live, with LoRA on every layer": lambda: lmchoice.pick(
            adapted, *ASKED, reply="direct"
        ),
    }
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(ROUNDS + 1):  # in turn, so that a busy machine slows all alike
        for name, case in cases.items():
            start = time.process_time()
            case()
            times[name].append(time.process_time() - start)
    print(f"Median CPU time, with {torch.get_num_threads()} thread(s)")
    for name, seconds in times.items():
        print(f"{name:40}{median(seconds[1:]) * 1000:7.0f} ms")


if __name__ == "__main__":
    main()
