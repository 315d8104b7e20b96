# needs: transformers==5.20.2
"""Pretrained GPT-2 and SmolLM2-135M-Instruct generate tokens, greedily, by beams and by sampling."""

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

result = []
for name in ("openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"):
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt = "What is the capital of France?"
    if tokenizer.chat_template:
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], tokenize=False, add_generation_prompt=True
        )
    inputs = tokenizer(prompt, return_tensors="pt")
    for options in (
        {"max_new_tokens": 16},
        {"max_new_tokens": 5, "num_beams": 2},
        {"max_new_tokens": 8, "do_sample": True, "top_p": 0.9},
    ):
        torch.manual_seed(0)
        tokens = model.generate(**inputs, **options, pad_token_id=tokenizer.eos_token_id)[0].tolist()
        print(tokenizer.decode(tokens))
        result += [digit for token in tokens for digit in divmod(token, 256)]  # small, so that no tolerance hides one
print("result:", result)
