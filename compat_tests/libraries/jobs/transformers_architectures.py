# needs: transformers==5.20.2
"""Small models of 24 architectures take a step, and are saved and loaded. The decoders generate."""

import sys

import torch
import transformers as tf

TEXT = dict(
    vocab_size=64,
    hidden_size=32,
    intermediate_size=32,
    num_hidden_layers=2,
    num_attention_heads=4,
    pad_token_id=0,
    bos_token_id=1,
    eos_token_id=2,
)
DECODER = dict(TEXT, num_key_value_heads=2, head_dim=8)
SEQ2SEQ = dict(
    vocab_size=64,
    d_model=32,
    encoder_layers=1,
    decoder_layers=1,
    encoder_ffn_dim=32,
    decoder_ffn_dim=32,
    encoder_attention_heads=4,
    decoder_attention_heads=4,
)
IMAGE = dict(
    hidden_size=32, intermediate_size=32, num_hidden_layers=1, num_attention_heads=4, image_size=32, patch_size=8
)
MODELS = {
    tf.AutoModelForCausalLM: {
        "mistral": dict(DECODER, sliding_window=4),
        "qwen3": DECODER,
        "gemma3_text": dict(DECODER, sliding_window=4),
        "phi3": dict(TEXT),
        "gpt_neox": TEXT,
        "opt": dict(TEXT, ffn_dim=32, word_embed_proj_dim=32),
        "bloom": dict(vocab_size=64, hidden_size=32, n_layer=1, n_head=4),
        "falcon": dict(vocab_size=64, hidden_size=32, num_hidden_layers=1, num_attention_heads=4),
        "mixtral": dict(DECODER, num_local_experts=4),
        "qwen3_moe": dict(DECODER, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=16),
        "gpt_oss": dict(DECODER, num_local_experts=4, num_experts_per_tok=2, sliding_window=4),
        "mamba": dict(vocab_size=64, hidden_size=32, num_hidden_layers=1, state_size=4),
    },
    tf.AutoModelForMaskedLM: {
        "roberta": TEXT,
        "deberta-v2": dict(TEXT, relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]),
        "modernbert": dict(TEXT, cls_token_id=1, sep_token_id=2),
        "longformer": dict(TEXT, attention_window=4),
    },
    tf.AutoModelForSeq2SeqLM: {
        "t5": dict(vocab_size=64, d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=4, decoder_start_token_id=0),
        "bart": SEQ2SEQ,
    },
    tf.AutoModelForImageClassification: {
        "vit": IMAGE,
        "dinov2": IMAGE,
        "swin": dict(image_size=32, embed_dim=8, depths=[2, 1], num_heads=[2, 2], window_size=4),
        "convnext": dict(hidden_sizes=[8, 16], depths=[1, 1], num_stages=2),
        "resnet": dict(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1]),
    },
    tf.AutoModelForCTC: {
        "wav2vec2": dict(TEXT, conv_dim=[8, 8], conv_stride=[4, 4], conv_kernel=[8, 8],
                         num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2),
    },
}  # fmt: skip


def batch(family):
    ids = torch.randint(3, 64, (2, 8))
    if family is tf.AutoModelForImageClassification:
        return dict(pixel_values=torch.randn(2, 3, 32, 32), labels=torch.tensor([0, 1]))
    if family is tf.AutoModelForCTC:
        return dict(input_values=torch.randn(2, 800), labels=ids)
    return dict(input_ids=ids, attention_mask=(torch.arange(8) >= torch.tensor([[0], [2]])).long(), labels=ids)


result = []
for family, models in MODELS.items():
    for name, settings in models.items():
        print(name, len(result), file=sys.stderr)
        tf.set_seed(0)
        model, inputs = family.from_config(tf.AutoConfig.for_model(name, **settings)).train(), batch(family)
        model(**inputs).loss.backward()
        result.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0).item())
        torch.optim.SGD(model.parameters(), 0.1).step()
        model.save_pretrained(name)
        model = family.from_pretrained(name)
        result.append(model(**inputs).loss.item())
        if family in (tf.AutoModelForCausalLM, tf.AutoModelForSeq2SeqLM):
            del inputs["labels"]
            result += model.generate(**inputs, max_new_tokens=4, do_sample=True).flatten().tolist()
print("result:", result)
