from layer_drop import BATCH, EPOCHS, job, rows
from transformers import Trainer, TrainingArguments

if __name__ == "__main__":
    arguments = TrainingArguments(
        "output", per_device_train_batch_size=BATCH, num_train_epochs=EPOCHS, ddp_find_unused_parameters=False
    )
    Trainer(job()[0], arguments, train_dataset=rows()).train()
