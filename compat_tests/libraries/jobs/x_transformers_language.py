# needs: x-transformers==2.35.29
"""Decoders with rotary, ALiBi and relative positions train and generate, and so does an encoder-decoder."""

import torch
from x_transformers import AutoregressiveWrapper, Decoder, TransformerWrapper, XTransformer

torch.manual_seed(0)
ids, result = torch.randint(20, (4, 10)), []


def train(model, *inputs):
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(*inputs)
        loss.backward()
        optimizer.step()
        result.append(loss.item())


for options in (
    dict(rotary_pos_emb=True, attn_flash=True, ff_glu=True),
    dict(alibi_pos_bias=True, use_rmsnorm=True),
    dict(rel_pos_bias=True, attn_num_mem_kv=2),
):
    layers = Decoder(dim=32, depth=2, heads=2, attn_dropout=0.1, **options)
    model = AutoregressiveWrapper(TransformerWrapper(num_tokens=20, max_seq_len=16, attn_layers=layers))
    train(model, ids)
    result += model.generate(ids[:2, :3], 4).flatten().tolist()
sides = {
    f"{side}_{key}": value
    for side in ("enc", "dec")
    for key, value in dict(num_tokens=20, depth=1, heads=2, max_seq_len=16).items()
}
train(XTransformer(dim=32, **sides), ids, ids.flip(1))
print("result:", result)
