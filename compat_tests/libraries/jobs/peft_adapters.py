# needs: peft==0.21.3 transformers==5.20.2
"""LoRA, DoRA, IA3, LoHa and prefix tuning train on a small Llama, and are saved, loaded and merged."""

import copy

import peft
import torch
import transformers as tf

torch.manual_seed(0)
base = tf.LlamaForCausalLM(
    tf.LlamaConfig(vocab_size=50, hidden_size=16, intermediate_size=16, num_hidden_layers=2, num_attention_heads=2)
)
ids, task, result = torch.randint(50, (4, 6)), {"task_type": "CAUSAL_LM"}, []
for config in (
    peft.LoraConfig(r=2, lora_dropout=0.1, target_modules="all-linear", **task),
    peft.LoraConfig(r=2, use_dora=True, **task),
    peft.IA3Config(**task),
    peft.LoHaConfig(r=2, target_modules=["q_proj"], **task),
    peft.PrefixTuningConfig(num_virtual_tokens=2, **task),
):
    model = peft.get_peft_model(copy.deepcopy(base), config)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 0.05)
    for _ in range(3):
        optimizer.zero_grad()
        model(input_ids=ids, labels=ids).loss.backward()
        optimizer.step()
    model.save_pretrained("adapter")
    model = peft.PeftModel.from_pretrained(copy.deepcopy(base), "adapter")
    model = model if config.is_prompt_learning else model.merge_and_unload()
    result += model(input_ids=ids).logits[0, -1, :6].tolist()
print("result:", result)
