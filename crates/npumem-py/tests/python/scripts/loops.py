"""One job, by a plain loop, by accelerate or by Lightning. Its longest batch comes late, and it evaluates at its end."""

import argparse

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("way")
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--keep", action="store_true", help="every output")
arguments = parser.parse_args()

rows = [torch.ones(256 if at == 50 else 16 + at, 128) for at in range(64)]
pad = lambda rows: nn.utils.rnn.pad_sequence(rows, batch_first=True)
loader = torch.utils.data.DataLoader(rows, arguments.batch_size, collate_fn=pad)
model = nn.Sequential(*(nn.Sequential(nn.Linear(128, 512), nn.GELU(), nn.Linear(512, 128)) for _ in range(4)))
device = "cuda" if torch.cuda.is_available() else "cpu"

if arguments.way == "lightning":
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    lightning.Trainer(max_epochs=arguments.epochs, logger=False, enable_progress_bar=False).fit(
        Task(), loader
    )
else:
    optimizer = torch.optim.AdamW(model.to(device).parameters())
    if arguments.way == "accelerate":
        import accelerate

        model, optimizer, loader = accelerate.Accelerator().prepare(model, optimizer, loader)
    kept = []
    for _ in range(arguments.epochs):
        for batch in loader:
            output = model(batch.to(device))
            output.square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            if arguments.keep:
                kept.append(output.detach().mean(1))
    with torch.no_grad():
        print(model(pad(rows[:4]).to(device)).sum().item())
    torch.save(model.state_dict(), "weights.pt")
