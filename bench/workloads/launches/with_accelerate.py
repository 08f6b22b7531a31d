import torch
from accelerate import Accelerator
from layer_drop import BATCH, EPOCHS, job, rows

if __name__ == "__main__":
    accelerator, model = Accelerator(), job()[0]
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.AdamW(model.parameters()), torch.utils.data.DataLoader(rows(), BATCH, shuffle=True)
    )
    for _ in range(EPOCHS):
        for batch in loader:
            accelerator.backward(model(**batch).loss)
            optimizer.step()
            optimizer.zero_grad()
