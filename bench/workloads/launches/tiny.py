"""Crashes in its second step, on real Gloo ranks too."""

import torch

torch.distributed.init_process_group("gloo")
net = torch.nn.Linear(4, 2)
net.spare = torch.nn.Linear(4, 2)
model = torch.nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(1000):
    model(torch.randn(2, 4)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
