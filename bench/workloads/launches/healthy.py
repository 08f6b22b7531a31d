"""A healthy ResNet-50 run with a schedule, validation and saving: healthy.py EPOCHS"""

import os
import sys

import torch
import torch.distributed as dist
import torchvision
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

EPOCHS, BATCH, ROWS = int(sys.argv[1]), 2, 65_536

dist.init_process_group("nccl")
torch.cuda.set_device(gpu := int(os.environ["LOCAL_RANK"]))
model = torch.nn.parallel.DistributedDataParallel(torchvision.models.resnet50().cuda(), device_ids=[gpu])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
rows = TensorDataset(torch.randn(ROWS, 3, 8, 8), torch.randint(1000, (ROWS,)))
sampler = DistributedSampler(rows)
loader = DataLoader(rows, BATCH, sampler=sampler)
for epoch in range(EPOCHS):
    sampler.set_epoch(epoch)
    model.train()
    for images, labels in loader:
        torch.nn.functional.cross_entropy(model(images.cuda()), labels.cuda()).backward()
        optimizer.step()
        optimizer.zero_grad()
    schedule.step()
    model.eval()
    with torch.no_grad():
        dist.all_reduce(model(images.cuda()).mean())
    if dist.get_rank() == 0 and epoch % 10 == 0:
        torch.save(model.state_dict(), "last.pt")
