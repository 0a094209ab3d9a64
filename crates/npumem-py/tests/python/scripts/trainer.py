"""Fine-tunes with transformers' Trainer, on texts of many lengths, with evaluation and checkpoints."""

import argparse
import random

import torch
import transformers

parser = argparse.ArgumentParser()
parser.add_argument("model")
parser.add_argument("--batch", type=int, default=4)
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--length", type=int, default=256)
parser.add_argument("--lora", action="store_true")
parser.add_argument("--checkpointing", action="store_true")
arguments = parser.parse_args()

transformers.set_seed(0)
model = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, use_cache=False)
if arguments.lora:
    import peft

    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM"))
draw = random.Random(0)
texts = [
    draw.choices(range(3, 1000), k=draw.randint(arguments.length // 2, arguments.length)) for _ in range(16)
]


def collate(rows):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row["input_ids"]) for row in rows], batch_first=True)
    return {"input_ids": ids, "labels": ids.masked_fill(ids == 0, -100)}


settings = transformers.TrainingArguments(
    "out",
    per_device_train_batch_size=arguments.batch,
    per_device_eval_batch_size=2,
    gradient_checkpointing=arguments.checkpointing,
    gradient_checkpointing_kwargs={"use_reentrant": False},
    max_steps=arguments.steps,
    eval_strategy="steps",
    eval_steps=max(3, arguments.steps // 2),
    save_steps=max(3, arguments.steps // 2),
    save_total_limit=1,
    report_to="none",
    disable_tqdm=True,
)
data = [{"input_ids": text} for text in texts]
trainer = transformers.Trainer(model, settings, collate, data, data[:4])
print("loss", trainer.train().training_loss)
trainer.save_model()
