"""The Hugging Face callback pairs each kind of model's logits with the right labels, at the right places."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn import functional as F
from trainer_runs import (
    CLASSES,
    PAD,
    VOCABULARY,
    Fit,
    a_class_per_token,
    assert_frozen_record,
    bart,
    bert,
    bits,
    llama,
    mean_bits,
    one_class,
    texts,
    tokenizer,
)

from rational_info.callbacks import TrainerInformationCallback

TEXTS = texts()


def for_language(side="right"):
    return hf.DataCollatorForLanguageModeling(tokenizer(side), mlm=False)


def assert_residual_is_the_loss(fit, data):
    fit.trainer.args.per_device_eval_batch_size = len(data)  # since Trainer averages over batches, not over labels
    metrics = fit.trainer.evaluate(data)
    assert metrics["eval_residual_bits"] * math.log(2) == pytest.approx(metrics["eval_loss"], rel=1e-5)


@pytest.mark.parametrize("side", ["right", "left"])
def test_token_classification(tmp_path, side):
    model = llama(hf.LlamaForTokenClassification, num_labels=CLASSES, classifier_dropout=0.0)
    data = texts(labels=a_class_per_token)
    fit = Fit(tmp_path, model, data, hf.DataCollatorForTokenClassification(tokenizer(side)))
    assert not fit.doubts
    assert_frozen_record(fit.callback.record(), model, data)
    assert_residual_is_the_loss(fit, data)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("options", [{"gradient_accumulation_steps": 3}, {"label_smoothing_factor": 0.1}])
def test_a_causal_models_places_are_its_tokens(tmp_path, side, options):
    fit = Fit(tmp_path, model := llama(), TEXTS, for_language(side), **options)
    assert not fit.doubts
    assert_frozen_record(fit.callback.record(), model, TEXTS, shift=1)
    if side == "right":  # on the left, the loss and the means also count what padding predicts
        assert fit.logged("predictive_bits") == pytest.approx([mean_bits(model, TEXTS, shift=1)] * 2, abs=1e-4)
    fit.trainer.label_smoother = None
    assert_residual_is_the_loss(fit, TEXTS)


def test_a_token_after_the_datasets_own_padding_has_no_place(tmp_path):
    data = [{"input_ids": [PAD, PAD, *each["input_ids"]]} for each in TEXTS]
    data = [each | {"attention_mask": [int(token != PAD) for token in each["input_ids"]]} for each in data]
    table = Fit(tmp_path, model := llama(), data, for_language("left")).callback.record().to_frame(places=True)
    expected = [(2 + at, value) for each in TEXTS for at, value in bits(model, each, shift=1).items()]
    np.testing.assert_allclose(table[["place", "predictive"]], expected, atol=1e-3)


def test_only_an_answers_tokens_are_labels(tmp_path):
    data = texts(labels=lambda _, tokens: [-100, -100, *tokens[2:]])
    fit = Fit(tmp_path, model := llama(), data, hf.DataCollatorForSeq2Seq(tokenizer("left")))
    assert_frozen_record(fit.callback.record(), model, data, shift=1)


class Adapted(nn.Module):
    """As PEFT's wrappers do, it hides the model's class and calls its `forward` directly."""

    def __init__(self, model):
        super().__init__()
        self.inner = nn.Sequential(model)

    def forward(self, input_ids, attention_mask, labels=None):
        return self.inner[0].forward(input_ids, attention_mask, labels=labels, return_dict=False)


def any_loss(outputs, labels, num_items_in_batch=None):
    return outputs[0].mean()


@pytest.mark.parametrize("options", [{}, {"compute_loss_func": any_loss}])
def test_a_wrapper_does_not_hide_the_shift(tmp_path, options):
    fit = Fit(tmp_path, Adapted(model := llama()), TEXTS, for_language(), **options)
    assert_frozen_record(fit.callback.record(), model, TEXTS, shift=1)


def test_a_compiled_model(tmp_path):
    model, data = llama(), [{"input_ids": sample["input_ids"][:3]} for sample in TEXTS[:8]]
    fit = Fit(tmp_path, torch.compile(model, backend="eager"), data, for_language(), remove_unused_columns=False)
    assert_frozen_record(fit.callback.record(), model, data, shift=1)


class OwnHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = llama(hf.LlamaModel), nn.Linear(16, VOCABULARY)
        self.config = self.body.config

    def forward(self, input_ids, attention_mask=None, labels=None):
        logits = self.head(self.body(input_ids, attention_mask).last_hidden_state)
        loss = None if labels is None else F.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])
        return hf.modeling_outputs.CausalLMOutput(loss, logits)


@pytest.mark.parametrize("options", [{}, {"compute_loss_func": any_loss}])
def test_a_language_head_of_the_users_own(tmp_path, options):
    fit = Fit(tmp_path, model := OwnHead(), TEXTS, for_language(), **options)
    assert_frozen_record(fit.callback.record(), model, TEXTS, shift=1)


def test_a_tagger_on_a_language_model_is_not_shifted(tmp_path):
    class Tagger(Adapted):
        def forward(self, input_ids, attention_mask=None, labels=None):
            return hf.modeling_outputs.CausalLMOutput(
                None, super().forward(input_ids, attention_mask)[0][..., :CLASSES]
            )

    model, data = Tagger(llama()), texts(labels=a_class_per_token)
    model.config, collator = model.inner[0].config, hf.DataCollatorForTokenClassification(tokenizer())
    assert_frozen_record(
        Fit(tmp_path, model, data, collator, compute_loss_func=any_loss).callback.record(), model, data
    )


def test_virtual_tokens_before_the_text(tmp_path):
    class Prompted(Adapted):
        active_peft_config = SimpleNamespace(is_prompt_learning=True)

        def forward(self, input_ids, attention_mask, labels):
            prompt = [
                F.pad(each, (2, 0), value=fill) for each, fill in [(input_ids, 5), (attention_mask, 1), (labels, -100)]
            ]
            return super().forward(*prompt)

    fit = Fit(tmp_path, Prompted(llama()), TEXTS, for_language())
    table = fit.callback.record().to_frame(places=True)
    assert table["place"].tolist() == [at for sample in TEXTS for at in range(len(sample["input_ids"]))]
    assert table["label"].tolist() == [token for sample in TEXTS for token in sample["input_ids"]]
    assert_residual_is_the_loss(fit, TEXTS)


@pytest.mark.parametrize("options", [{}, {"label_smoothing_factor": 0.1}])
def test_an_encoder_decoder_is_not_shifted(tmp_path, options):
    model = bart(hf.BartForConditionalGeneration)
    data = texts(labels=lambda generator, _: generator.integers(3, VOCABULARY, generator.integers(2, 12)).tolist())
    fit = Fit(tmp_path, model, data, hf.DataCollatorForSeq2Seq(tokenizer(), model), **options)
    assert_frozen_record(fit.callback.record(), model, data)


def test_a_decoder_whose_own_loss_does_not_shift(tmp_path):
    fit = Fit(tmp_path, bart(hf.BartForCausalLM), TEXTS, for_language())
    assert_residual_is_the_loss(fit, TEXTS)


@pytest.mark.parametrize("options", [{}, {"label_smoothing_factor": 0.1}])
def test_a_masked_model_is_not_shifted(tmp_path, options):
    collator = hf.DataCollatorForLanguageModeling(tokenizer(), mlm_probability=0.5)
    fit = Fit(tmp_path, bert(hf.BertForMaskedLM), TEXTS, collator, **options)
    assert not fit.doubts
    table = fit.callback.record().to_frame(places=True)
    assert table["label"].tolist() == [
        TEXTS[i]["input_ids"][at] for i, at in zip(table["id"], table["place"], strict=True)
    ]
    fit.trainer.label_smoother = None
    assert_residual_is_the_loss(fit, TEXTS)


def test_packed_samples_leave_means_but_no_rows(tmp_path):
    fit = Fit(tmp_path, llama(), TEXTS, hf.DataCollatorWithFlattening())
    (doubt,) = fit.doubts
    assert "packs" in doubt
    assert not list(tmp_path.rglob("*.parquet"))
    assert_residual_is_the_loss(fit, TEXTS)


def test_several_tags(tmp_path):
    data = texts(labels=lambda generator, _: generator.integers(2, size=CLASSES).astype(float).tolist())
    fit = Fit(tmp_path, model := bert(), data)
    assert not fit.doubts
    record = fit.callback.record()
    expected = torch.cat([model.eval()(torch.tensor([sample["input_ids"]])).logits for sample in data]).sigmoid()
    np.testing.assert_allclose(record.probabilities, expected.detach(), atol=1e-4)
    assert record.labels.tolist() == [sample["labels"] for sample in data]
    assert_residual_is_the_loss(fit, data)


@pytest.mark.parametrize("shape", [(), (CLASSES,)])
def test_binary_labels_may_be_declared_to_the_callback(tmp_path, shape):
    data = texts(labels=lambda generator, _: generator.integers(2, size=shape).tolist())
    model, callback = bert(num_labels=math.prod(shape)), TrainerInformationCallback(task="multilabel")
    record = Fit(tmp_path, model, data, callback=callback, compute_loss_func=any_loss).callback.record()
    yes = torch.cat([model.eval()(torch.tensor([sample["input_ids"]])).logits for sample in data]).sigmoid()
    np.testing.assert_allclose(record.probabilities[:, -yes.shape[1] :], yes.detach(), atol=1e-4)
    assert record.labels.tolist() == [sample["labels"] for sample in data]


def test_images_are_confirmed_by_their_labels(tmp_path):
    config = hf.ViTConfig(
        image_size=4, patch_size=2, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, num_labels=CLASSES
    )
    model, images = hf.ViTForImageClassification(config), torch.randn(21, 3, 4, 4)
    data = [
        {"pixel_values": image, "label": sample["labels"]}
        for image, sample in zip(images, texts(labels=one_class), strict=True)
    ]
    record = Fit(tmp_path, model, data, hf.default_data_collator).callback.record()
    np.testing.assert_allclose(record.probabilities, model(images).logits.softmax(1).detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("classes", "options", "words"),
    [(1, {}, "regression head"), (CLASSES, {"compute_loss_func": any_loss}, "problem_type")],
)
def test_labels_that_it_does_not_serve(tmp_path, classes, options, words):
    data = texts(labels=lambda generator, _: generator.random(classes).tolist())
    fit = Fit(tmp_path, bert(num_labels=classes), data, **options)
    (doubt,) = fit.doubts
    assert words in doubt
    assert fit.result.global_step == 12
    assert not fit.logged("predictive_bits")
