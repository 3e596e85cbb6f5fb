"""One of two ranks of a language model's run. Neither the samples nor their batches divide evenly."""

import sys

import pytest
import torch.distributed as dist
import transformers as hf
from process_group import leave_the_group
from trainer_runs import Fit, assert_frozen_record, llama, mean_bits, texts, tokenizer

import rational_info as ri


def train(folder):
    data, held_out = texts(19), texts(6, seed=1)
    collator = hf.DataCollatorForLanguageModeling(tokenizer(), mlm=False)
    options = {"eval_dataset": held_out, "eval_strategy": "epoch", "save_strategy": "steps", "save_steps": 4}
    for more in {"accelerator_config": {"split_batches": True}}, {}, {"resume": f"{folder}/last/checkpoint-4"}:
        name = "split" if "accelerator_config" in more else "last"
        fit = Fit(f"{folder}/{name}", model := llama(), data, collator, ddp_backend="gloo", **options, **more)
        assert not fit.doubts, fit.doubts
        assert fit.trainer.args.world_size == 2
        assert_frozen_record(fit.callback.record("train"), model, data, shift=1)
        assert_frozen_record(fit.callback.record("eval"), model, held_out, shift=1)
        assert fit.logged("predictive_bits") == pytest.approx([mean_bits(model, data, 1)] * 2, abs=1e-4)
        assert fit.logged("eval_predictive_bits") == pytest.approx([mean_bits(model, held_out, 1)] * 2, abs=1e-4)
        if dist.get_rank() == 0:
            assert_frozen_record(ri.Record.load(fit.callback.folder()), model, data, shift=1)
        dist.barrier()
    assert not {"lightning", "pytorch_lightning"} & sys.modules.keys()


if __name__ == "__main__":
    train(sys.argv[1])
    leave_the_group()
