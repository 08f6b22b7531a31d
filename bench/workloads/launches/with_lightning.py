import lightning
import torch
from layer_drop import BATCH, EPOCHS, job, rows


class Translator(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.model = job()[0]

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.model(**batch).loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


if __name__ == "__main__":
    trainer = lightning.Trainer(max_epochs=EPOCHS, devices=8, strategy="ddp")
    trainer.fit(Translator(), torch.utils.data.DataLoader(rows(), BATCH, shuffle=True))
