"""Writes what PyTorch makes of the pretrained models, and how fast it generates, into the folder that is given."""

import json
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

SENTENCES = [
    "How do I keep bread fresh?",
    "Wrap the loaf in linen and leave it out of the fridge.",
    "Naïve café owners in Zürich sell 3 pretzels for €5!",
    "ok",
    "This sentence goes on for longer than the model reads. " * 30,
]
# The last leaves the cache all but full.
PROMPTS = ["The history of the steam engine begins", "A", "“Déjà vu,” she said 🙂", "One, two, three, four, five. " * 90]
NEW_TOKENS = 100
# With the backbone frozen, and then not.
RATES = [0.1, 0.01]


def images(folder: Path) -> None:
    """ResNet-18's logits, and those of two heads after a step on the frozen backbone and one on everything."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    config = model.pretrained_cfg
    side = config["input_size"][-1]
    full = int(side / config["crop_pct"])
    pixels = F.interpolate(torch.rand(4, 3, 12, 12) * 255, full, mode="bilinear").round()
    middle = slice((full - side) // 2, (full - side) // 2 + side)
    mean, std = (torch.tensor(config[key]).view(3, 1, 1) for key in ["mean", "std"])
    x = (pixels[..., middle, middle] / 255 - mean) / std
    save(folder, pixels=pixels.permute(0, 2, 3, 1), classify=model(x))

    model.reset_classifier(0)
    heads = torch.nn.ModuleList(torch.nn.Linear(model.num_features, classes) for classes in [3, 2])
    for parameter in heads.parameters():
        torch.nn.init.zeros_(parameter)
    labels = [torch.arange(len(x)) % head.out_features for head in heads]
    for stage, trained, rate in zip(["frozen", "unfrozen"], [heads, torch.nn.ModuleList([heads, model])], RATES):
        trained.zero_grad()
        with torch.enable_grad():
            features = model(x)
            torch.stack([F.cross_entropy(head(features), y) for head, y in zip(heads, labels)]).sum().backward()
        torch.optim.SGD(trained.parameters(), rate).step()
        save(folder, **{stage: torch.cat([head(model(x)) for head in heads], -1)})


def sentences(folder: Path) -> None:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    batch = AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, truncation=True, max_length=256, return_tensors="pt")
    states = AutoModel.from_pretrained(name, dtype=torch.float32)(**batch).last_hidden_state
    mask = batch["attention_mask"].unsqueeze(-1)
    save(folder, embed=F.normalize((states * mask).sum(1) / mask.sum(1)))


class Stopwatch:
    """A streamer that notes when each token comes."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def texts(folder: Path) -> list[dict[str, Any]]:
    name = "distilbert/distilgpt2"
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    cases = []
    for index, prompt in enumerate(PROMPTS):
        batch, watch = tokenizer(prompt, return_tensors="pt"), Stopwatch()
        options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True, "streamer": watch}
        result = model.generate(**batch, **options, max_new_tokens=NEW_TOKENS, pad_token_id=tokenizer.eos_token_id)
        tokens = [token for token in result.sequences[0, -len(result.logits) :].tolist() if token != tokenizer.eos_token_id]
        save(folder, **{f"generate{index}": torch.cat(result.logits)})
        # The first interval is the prompt's.
        seconds = statistics.median(np.diff(watch.times)[1:])
        cases.append({"prompt": prompt, "tokens": tokens, "text": tokenizer.decode(tokens), "seconds": seconds})
    return cases


def save(folder: Path, **arrays: torch.Tensor) -> None:
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array.contiguous().numpy())


def main(folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    images(folder)
    sentences(folder)
    reference = {"sentences": SENTENCES, "texts": texts(folder), "new_tokens": NEW_TOKENS, "learning_rates": RATES}
    (folder / "reference.json").write_text(json.dumps(reference))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
