import os

import torch
from layer_drop import BATCH, EPOCHS, job, rows

if __name__ == "__main__":
    torch.distributed.init_process_group("nccl")
    torch.cuda.set_device(gpu := int(os.environ["LOCAL_RANK"]))
    model = torch.nn.parallel.DistributedDataParallel(job()[0].cuda(), device_ids=[gpu])
    optimizer = torch.optim.AdamW(model.parameters())
    sampler = torch.utils.data.DistributedSampler(data := rows())
    loader = torch.utils.data.DataLoader(data, BATCH, sampler=sampler)
    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for batch in loader:
            model(**batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
