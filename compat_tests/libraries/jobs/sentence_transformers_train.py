# needs: sentence-transformers==6.3.0 datasets==5.2.0
"""A small encoder trains on pairs with a ranking loss, is saved and loaded, and searches."""

import transformers as tf
from datasets import Dataset
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
    losses,
    util,
)

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"red green blue black apple leaf sea night".split()]
tf.set_seed(0)
tf.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)}).save_pretrained("base")
tf.BertModel(
    tf.BertConfig(
        vocab_size=len(WORDS), hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2
    )
).save_pretrained("base")
model = SentenceTransformer("base")
colours, things = WORDS[5:9], WORDS[9:]
pairs = Dataset.from_dict({"anchor": colours * 2, "positive": things + [f"{c} {t}" for c, t in zip(colours, things)]})
arguments = SentenceTransformerTrainingArguments(
    "run",
    max_steps=4,
    per_device_train_batch_size=4,
    learning_rate=1e-3,
    use_cpu=True,
    report_to="none",
    save_strategy="no",
)
loss = losses.CachedMultipleNegativesRankingLoss(model, mini_batch_size=2)
result = [SentenceTransformerTrainer(model, arguments, pairs, loss=loss).train().training_loss]
model.save("model", create_model_card=False)
model = SentenceTransformer("model")
queries, corpus = (
    model.encode(texts, convert_to_tensor=True, normalize_embeddings=True) for texts in (colours, things)
)
print("result:", result + [hit["score"] for hits in util.semantic_search(queries, corpus, top_k=2) for hit in hits])
