# needs: transformers==5.20.2 accelerate==1.15.0
"""Trainer fits a compiled classifier with checkpointed gradients and resumes. A pipeline then uses the model."""

import torch
import transformers as tf

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"good bad fine poor film book very not".split()]
tf.set_seed(0)
tokenizer = tf.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})
texts = [" ".join(WORDS[i] for i in torch.randint(5, len(WORDS), (2 + n % 4,))) for n in range(24)]
data = [{**tokenizer(text), "label": int("good" in text)} for text in texts]
config = tf.BertConfig(
    vocab_size=len(WORDS), hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2
)
config.hidden_dropout_prob = config.attention_probs_dropout_prob = 0  # compiled, PyTorch draws other masks
result = []
for steps, start in ((4, None), (7, "run/checkpoint-4")):
    arguments = tf.TrainingArguments(
        "run",
        max_steps=steps,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        learning_rate=1e-2,
        warmup_steps=2,
        logging_steps=1,
        save_steps=4,
        gradient_checkpointing=True,
        use_cpu=True,
        report_to="none",
        torch_compile_backend="eager",
    )
    trainer = tf.Trainer(
        tf.BertForSequenceClassification(config),
        arguments,
        train_dataset=data,
        eval_dataset=data,
        processing_class=tokenizer,
    )
    trainer.train(start)
    result += [entry[key] for entry in trainer.state.log_history if "loss" in entry for key in ("loss", "grad_norm")]
result.append(trainer.evaluate()["eval_loss"])
trainer.save_model("model")
result += [answer["score"] for answer in tf.pipeline("text-classification", "model")(texts[:4], batch_size=2)]
print("result:", result)
