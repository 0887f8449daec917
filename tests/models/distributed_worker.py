"""One of two processes that train under DistributedDataParallel. It is given its rank and a file."""

import copy
import sys

import torch
import torch.distributed as distributed
from torch import nn

from pysuper.pytorch import backend


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(16, 512), nn.Linear(512, 512)

    def forward(self, x):
        return self.second(self.first(x).tanh())


rank, store = int(sys.argv[1]), sys.argv[2]
distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
torch.manual_seed(0)
whole = copy.deepcopy(model := Model())
graphs = []


def counting(module, examples):
    graphs.append(module)
    return backend(module, examples, {"fallback": False})


fast = torch.compile(nn.parallel.DistributedDataParallel(model), backend=counting)
for batch in torch.randn(2, 2, 4, 16):
    fast(batch[rank]).square().mean().backward()
    whole(batch).square().mean().backward()
torch.testing.assert_close(*([x.grad for x in each.parameters()] for each in (model, whole)))
distributed.destroy_process_group()
print(len(graphs))
