"""Fine-tunes pretrained models under `Trainer` on labels made wrong on purpose, and times the callback.

    python -m benchmarks.hugging_face questions|tags|language CORPORA [--seed N] [--out FOLDER]
    python -m benchmarks.hugging_face time-classifier|time-language

CORPORA is the `corpora` folder of NLTK's data: the questions are Li and Roth's, and the tagged sentences are those of
the CoNLL-2000 shared task (Tjong Kim Sang and Buchholz). The models are downloaded from Hugging Face.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from sklearn.metrics import average_precision_score

from benchmarks.timing import hardware
from rational_info.callbacks import TrainerInformationCallback

BERT, GPT = "distilbert/distilbert-base-uncased", "distilbert/distilgpt2"
TRAINED = ("layer.4.", "layer.5.", "classifier", "h.4.", "h.5.")  # the top two layers, so that a CPU will do


def trainer(model: Any, data: list, collator: Any, out: str, callbacks: list, **options: Any) -> hf.Trainer:
    for name, weight in model.named_parameters():
        weight.requires_grad = any(part in name for part in TRAINED)
    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "dataloader_pin_memory": False}
    arguments = hf.TrainingArguments(out, **quiet, **{"per_device_train_batch_size": 16} | options)
    return hf.Trainer(model, arguments, collator, data, callbacks=callbacks)


def recorded(model: Any, data: list, collator: Any, out: str, **options: Any) -> Any:
    callback = TrainerInformationCallback()
    trainer(model, data, collator, out, [callback], train_sampling_strategy="group_by_length", **options).train()
    return callback.record()


def spoil(truth: np.ndarray, rate: float, classes: int, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random(len(truth)) < rate, (truth + rng.integers(1, classes, len(truth))) % classes, truth)


def sentences(corpora: Path, count: int, rng: np.random.Generator) -> list[list[list[str]]]:
    """Short ones, as a word and its tags on each line."""
    blocks = (corpora / "conll2000/train.txt").read_text().strip().split("\n\n")
    short = [lines for block in blocks if 8 <= len(lines := [line.split() for line in block.split("\n")]) <= 20]
    return [short[index] for index in rng.choice(len(short), count, replace=False)]


def questions(corpora: Path, rng: np.random.Generator, out: str) -> None:
    lines = rng.choice((corpora / "qc/train.txt").read_text("latin-1").splitlines(), 600, replace=False)
    names, truth = np.unique([line.partition(":")[0] for line in lines], return_inverse=True)
    labels, texts = spoil(truth, 0.1, len(names), rng), [line.partition(" ")[2] for line in lines]
    tokenizer = hf.AutoTokenizer.from_pretrained(BERT)
    data = [dict(tokenizer(text), label=int(label)) for text, label in zip(texts, labels, strict=True)]
    model = hf.AutoModelForSequenceClassification.from_pretrained(BERT, num_labels=len(names))
    record = recorded(model, data, hf.DataCollatorWithPadding(tokenizer), out, learning_rate=2e-4, num_train_epochs=4)
    audit = record.audit(names.tolist())
    judge(labels != truth, audit.flagged, audit.p_wrong, record.predictive)
    audit.report(f"{out}/report.html", texts)


def tags(corpora: Path, rng: np.random.Generator, out: str) -> None:
    """Each word's first token has the kind of phrase that the word is in."""
    names, tokenizer = ["NP", "VP", "PP", "ADVP", "ADJP", "SBAR", "O"], hf.AutoTokenizer.from_pretrained(BERT)
    data, wrong = [], []
    for lines in sentences(corpora, 400, rng):
        truth = np.array([names.index(kind) if (kind := line[2][2:]) in names else 6 for line in lines])
        labels = spoil(truth, 0.05, len(names), rng)
        tokens = tokenizer([line[0] for line in lines], is_split_into_words=True)
        firsts = [tokens.word_to_tokens(word).start for word in range(len(lines))]
        of_tokens = np.full(len(tokens["input_ids"]), -100)
        of_tokens[firsts] = labels
        data.append(dict(tokens, labels=of_tokens.tolist()))
        wrong.append(np.isin(range(len(of_tokens)), np.array(firsts)[labels != truth]))
    model = hf.AutoModelForTokenClassification.from_pretrained(BERT, num_labels=len(names))
    collator = hf.DataCollatorForTokenClassification(tokenizer)
    record = recorded(model, data, collator, out, learning_rate=2e-4, num_train_epochs=4)
    judge_places(record, names, wrong, [tokenizer.convert_ids_to_tokens(each["input_ids"]) for each in data], out)


def language(corpora: Path, rng: np.random.Generator, out: str) -> None:
    """Half the sentences have one token replaced by a random one."""
    tokenizer = hf.AutoTokenizer.from_pretrained(GPT, pad_token="<|endoftext|>")
    data, wrong = [], []
    for lines in sentences(corpora, 300, rng):
        tokens = tokenizer(" ".join(line[0] for line in lines))["input_ids"]
        planted = np.arange(len(tokens)) == (rng.integers(1, len(tokens)) if rng.random() < 0.5 else -1)
        data.append({"input_ids": np.where(planted, rng.integers(len(tokenizer) - 1), tokens).tolist()})
        wrong.append(planted)
    model = hf.AutoModelForCausalLM.from_pretrained(GPT)
    collator = hf.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    record = recorded(model, data, collator, out, learning_rate=5e-5, num_train_epochs=2)
    table = record.to_frame(places=True)
    worst = table.loc[table.groupby("id")["predictive"].idxmin(), "place"].to_numpy()
    misses = np.array([place - each.argmax() for place, each in zip(worst, wrong, strict=True) if each.any()])
    print(
        f"Of {len(misses)} spoilt sentences, the worst place is", *(f"{by:+}: {sum(misses == by)}" for by in (-1, 0, 1))
    )
    vocabulary = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    judge_places(
        record, vocabulary, wrong, [[tokenizer.decode(token) for token in each["input_ids"]] for each in data], out
    )


def judge_places(record: Any, names: list[str], wrong: list[np.ndarray], words: list[list[str]], out: str) -> None:
    table, audit = record.to_frame(places=True), record.audit(names)
    truth = np.array([wrong[sample][place] for sample, place in zip(table["id"], table["place"], strict=True)])
    judge(truth, np.concatenate(audit.flagged), np.concatenate(audit.p_wrong), table["predictive"].to_numpy())
    audit.report(f"{out}/report.html", words)


def judge(wrong: np.ndarray, flagged: np.ndarray, p_wrong: np.ndarray, predictive: np.ndarray) -> None:
    print(f"{len(wrong)} labels, {wrong.sum()} made wrong; {flagged.sum()} flagged, {(flagged & wrong).sum()} rightly")
    precisions = (average_precision_score(wrong, score) for score in (p_wrong, -predictive))
    print("Average precision by p_wrong {:.2f}, by predictive information {:.2f}".format(*precisions))


def overhead(model: Any, data: list, out: str, pairs: int = 5) -> None:
    """Pairs of short runs, in alternating order. They include the epoch's end and writing the record."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for pair in range(pairs + 1):
        for is_on in (False, True)[:: (-1) ** pair]:
            callbacks = [TrainerInformationCallback()] * is_on
            run = trainer(model, data, None, out, callbacks, num_train_epochs=1, per_device_train_batch_size=8)
            run.remove_callback(hf.PrinterCallback)
            start = time.perf_counter()
            run.train()
            seconds[is_on] += [(time.perf_counter() - start) / run.state.global_step] * (pair > 0)
    added = sorted(on / off - 1 for off, on in zip(seconds[False], seconds[True], strict=True))
    print(
        hardware(run.args.device), *(f"{1e3 * statistics.median(each):.0f} ms" for each in seconds.values()), sep="; "
    )
    print(f"Added: {statistics.median(added):.1%} ({added[0]:.1%} to {added[-1]:.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=["questions", "tags", "language", "time-classifier", "time-language"])
    parser.add_argument("corpora", type=Path, nargs="?")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", help="where to keep the record and the report")
    options = parser.parse_args()
    hf.set_seed(options.seed)
    hf.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch:
        out, tokens = options.out or scratch, torch.randint(1000, 30_000, (40, 32)).tolist()
        if options.task == "time-classifier":
            data = [{"input_ids": row, "label": row[0] % 2} for row in tokens]
            overhead(hf.AutoModelForSequenceClassification.from_pretrained(BERT), data, out)
        elif options.task == "time-language":
            overhead(
                hf.AutoModelForCausalLM.from_pretrained(GPT),
                [{"input_ids": row, "labels": row} for row in tokens[:24]],
                out,
            )
        elif options.corpora is None:
            parser.error(f"{options.task} needs the corpora folder")
        else:
            task = {"questions": questions, "tags": tags, "language": language}[options.task]
            task(options.corpora, np.random.default_rng(options.seed), out)


if __name__ == "__main__":
    main()
