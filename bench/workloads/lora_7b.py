"""A Trainer script that fine-tunes a Llama with 7 billion parameters with LoRA."""

import tempfile
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments

LORA = LoraConfig(target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")


def job() -> tuple[torch.nn.Module, Any]:
    """For the floor, which has no weights to load."""
    return get_peft_model(AutoModelForCausalLM.from_config(LlamaConfig()), LORA), None


def train(folder: str) -> None:
    LlamaConfig().save_pretrained(folder)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16), LORA)
    data = [{"input_ids": row, "labels": row} for row in torch.randint(32_000, (2000, 512))]
    arguments = TrainingArguments(folder, bf16=True, per_device_train_batch_size=1)
    Trainer(model, arguments, train_dataset=data).train()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        train(name)
