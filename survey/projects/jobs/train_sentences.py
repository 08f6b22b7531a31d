"""Trains with sentence-transformers, which has no command of its own. Takes a model and a file of triples."""

import sys

import datasets  # type: ignore[import-not-found]
import sentence_transformers as st  # type: ignore[import-not-found]
from sentence_transformers import losses

model = st.SentenceTransformer(sys.argv[1])
triples = datasets.load_dataset("json", data_files=sys.argv[2], split="train")
arguments = st.SentenceTransformerTrainingArguments(
    output_dir="out", per_device_train_batch_size=16, dataloader_drop_last=True, report_to="none"
)
loss = losses.MultipleNegativesRankingLoss(model)
st.SentenceTransformerTrainer(model=model, args=arguments, train_dataset=triples, loss=loss).train()
