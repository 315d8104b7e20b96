# needs: trl==1.14.2 datasets==5.2.0
"""A small Qwen2 takes steps of supervised tuning, DPO and GRPO."""

import tokenizers
import transformers as tf
import trl
from datasets import Dataset

WORDS = ["<pad>", "<end>", "<unk>", *"one two three four five yes no".split()]
tf.set_seed(0)
words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: index for index, word in enumerate(WORDS)}, "<unk>"))
words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tokenizer = tf.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")
config = tf.Qwen2Config(
    vocab_size=len(WORDS),
    hidden_size=16,
    intermediate_size=16,
    num_hidden_layers=1,
    num_attention_heads=2,
    num_key_value_heads=1,
)
tf.Qwen2ForCausalLM(config).save_pretrained("base")
prompts = ["one two", "two three four", "five", "three one"]
OPTIONS = dict(
    output_dir="run",
    max_steps=3,
    per_device_train_batch_size=4,
    learning_rate=1e-2,
    logging_steps=1,
    use_cpu=True,
    bf16=False,
    report_to="none",
    save_strategy="no",
)


def says_yes(completions, **_):
    return [float(text.count("yes") + len(text) / 10) for text in completions]


result = []
for kind, arguments, columns, extras in (
    (trl.SFTTrainer, trl.SFTConfig(**OPTIONS), {"completion": [" yes"] * 4}, {}),
    (trl.DPOTrainer, trl.DPOConfig(**OPTIONS), {"chosen": [" yes"] * 4, "rejected": [" no no"] * 4}, {}),
    (
        trl.GRPOTrainer,
        trl.GRPOConfig(**OPTIONS, num_generations=2, max_completion_length=4),
        {},
        {"reward_funcs": says_yes},
    ),
):
    trainer = kind(
        "base",
        args=arguments,
        train_dataset=Dataset.from_dict({"prompt": prompts, **columns}),
        processing_class=tokenizer,
        **extras,
    )
    trainer.train()
    result += [entry[key] for entry in trainer.state.log_history if "loss" in entry for key in ("loss", "grad_norm")]
print("result:", result)
