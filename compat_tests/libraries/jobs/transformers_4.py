# needs: transformers==4.46.3 tokenizers==0.20.3 huggingface-hub==0.36.0 datasets==3.6.0
"""BERT, GPT-2, Llama and T5 train with Trainer, and are saved and loaded. The decoders generate."""

import torch
import transformers as tf

SMALL = dict(vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2)
tf.set_seed(0)
ids = torch.randint(3, 50, (8, 6))
data = [{"input_ids": row, "labels": row} for row in ids]
result = []
for model in (
    tf.BertForMaskedLM(tf.BertConfig(**SMALL, intermediate_size=16)),
    tf.GPT2LMHeadModel(tf.GPT2Config(**SMALL)),
    tf.LlamaForCausalLM(tf.LlamaConfig(**SMALL, intermediate_size=16)),
    tf.T5ForConditionalGeneration(tf.T5Config(**SMALL, d_ff=16, decoder_start_token_id=0)),
):
    arguments = tf.TrainingArguments(
        "run", max_steps=3, per_device_train_batch_size=4, learning_rate=1e-2, use_cpu=True, report_to="none"
    )
    result.append(tf.Trainer(model, arguments, train_dataset=data).train().training_loss)
    model.save_pretrained("model")
    model = type(model).from_pretrained("model", low_cpu_mem_usage=True)
    result.append(model(ids, labels=ids).loss.item())
    if not isinstance(model, tf.BertForMaskedLM):
        result += (
            model.generate(ids[:2], max_new_tokens=4, num_beams=2, do_sample=True, pad_token_id=0).flatten().tolist()
        )
print("result:", result)
