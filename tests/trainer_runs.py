"""Tiny Transformers runs. With frozen weights, the right record is what the model says of each sample alone."""

import math
import warnings
from functools import cache
from unittest import mock

import numpy as np
import torch
import transformers as hf
from tokenizers import Tokenizer, models

from rational_info.callbacks import LabelInformationWarning, TrainerInformationCallback

VOCABULARY, CLASSES, PAD, MASK = 40, 3, 0, 1
_SHARED = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": None, "eos_token_id": None}
_LAYERS = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
hf.logging.set_verbosity_error()
hf.logging.disable_progress_bar()


def bert(head=hf.BertForSequenceClassification, dropout=0.0, **options):
    torch.manual_seed(0)
    dropouts = {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    return head(
        hf.BertConfig(initializer_range=0.5, **_SHARED, **_LAYERS, **dropouts, **{"num_labels": CLASSES} | options)
    )


def llama(head=hf.LlamaForCausalLM, **options):
    """Its positions are relative, so padding on the left changes no prediction."""
    torch.manual_seed(0)
    return head(hf.LlamaConfig(initializer_range=0.5, **_SHARED, **_LAYERS, **options))


def bart(head):
    torch.manual_seed(0)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    sides = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    return head(hf.BartConfig(d_model=16, init_std=0.5, dropout=0.0, forced_eos_token_id=None, **_SHARED, **sides))


@cache
def tokenizer(side="right"):
    words = Tokenizer(models.WordLevel({f"w{index}": index for index in range(VOCABULARY)}, "w2"))
    special = {"pad_token": f"w{PAD}", "mask_token": f"w{MASK}", "model_input_names": ["input_ids", "attention_mask"]}
    return hf.PreTrainedTokenizerFast(tokenizer_object=words, padding_side=side, **special)


def texts(size=21, seed=0, labels=None):
    """Samples of several lengths, with a column that no model takes. `labels` gets a generator and the tokens."""
    generator = np.random.default_rng(seed)
    rows = [generator.integers(3, VOCABULARY, generator.integers(3, 9)).tolist() for _ in range(size)]
    return [
        {"input_ids": row, "note": "unused"} | ({"labels": labels(generator, row)} if labels else {}) for row in rows
    ]


def one_class(generator, _):
    return int(generator.integers(CLASSES))


def a_class_per_token(generator, tokens):
    return [-100, *generator.integers(CLASSES, size=len(tokens) - 1).tolist()]


class Fit:
    """A trainer, which has trained unless told otherwise, its callback, and what that has warned of."""

    def __init__(self, folder, model, data, collator=None, *, trainer=hf.Trainer, run="train", **options):
        resume = options.pop("resume", None)
        self.callback = options.pop("callback", TrainerInformationCallback())
        own = {name: options.pop(name) for name in ("eval_dataset", "compute_loss_func") if name in options}
        callbacks = [*filter(None, [self.callback]), *options.pop("callbacks", [])]
        defaults = {"learning_rate": 0.0, "num_train_epochs": 2, "save_strategy": "no", "report_to": "none"}
        defaults |= {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4, "use_cpu": True}
        arguments = hf.TrainingArguments(str(folder), disable_tqdm=True, **defaults | options)
        collator = collator or hf.DataCollatorWithPadding(tokenizer())
        self.trainer = trainer(model, arguments, collator, data, callbacks=callbacks, **own)
        self.trainer.remove_callback(hf.PrinterCallback)
        # Every run starts with a collection of garbage, which takes several times as long as these runs do.
        with warnings.catch_warnings(record=True) as caught, mock.patch("gc.collect"):
            warnings.simplefilter("always")
            self.result = self.trainer.train(resume) if run == "train" else self.trainer.evaluate(data)
        self.doubts = [str(each.message) for each in caught if each.category is LabelInformationWarning]

    def logged(self, name):
        return [entry[name] for entry in self.trainer.state.log_history if name in entry]


def bits(model, sample, shift=0):
    """Each labelled position's predictive information. A language model's labels are its tokens."""
    tokens, labels = torch.tensor([sample["input_ids"]]), torch.tensor(sample.get("labels", sample["input_ids"]))
    given = {"labels": labels[None]} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        logits = model.eval()(input_ids=tokens, **given).logits[0].double()
    each = torch.atleast_2d(logits.log_softmax(-1) / math.log(2) + math.log2(logits.shape[-1]))
    labels = torch.atleast_1d(labels).tolist()
    return {at: float(each[at - shift, label]) for at, label in enumerate(labels) if label != -100 and at >= shift}


def assert_frozen_record(record, model, data, shift=0, whole=True):
    expected = [bits(model, sample, shift) for sample in data]
    assert not whole or record.ids.tolist() == list(range(len(data)))
    means = np.array([np.mean(list(expected[index].values())) for index in record.ids])
    seen = ~np.isnan(record.history)
    assert not whole or seen.all()
    np.testing.assert_allclose(record.history[seen], np.broadcast_to(means[:, None], seen.shape)[seen], atol=1e-3)
    if record.places is not None:
        table = record.to_frame(places=True)
        wanted = {(index, at): value for index in record.ids.tolist() for at, value in expected[index].items()}
        assert list(zip(table["id"], table["place"], strict=True)) == list(wanted)
        assert table["label"].tolist() == [data[i].get("labels", data[i]["input_ids"])[at] for i, at in wanted]
        np.testing.assert_allclose(table["predictive"], list(wanted.values()), atol=1e-3)


def mean_bits(model, data, shift=0):
    return np.mean([value for sample in data for value in bits(model, sample, shift).values()])
