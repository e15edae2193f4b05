"""Fits a line to RecordIO files under horovodrun, and saves what each rank saw."""

import json
import sys
from pathlib import Path

import horovod.torch as hvd
import torch

import spark_ml_data as smd

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    hvd.init()
    model = torch.nn.Linear(2, 1)
    hvd.broadcast_parameters(model.state_dict(), root_rank=0)
    optimizer = hvd.DistributedOptimizer(torch.optim.SGD(model.parameters(), 0.2), model.named_parameters())
    loader, epochs = smd.open_recordio(folder, payload="tensors", names=["x", "y", "n"]).dataloader(8), []
    for _ in range(3):
        epochs.append([])
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(batch["x"]), batch["y"]).backward()
            optimizer.step()
            epochs[-1].append(batch["n"].tolist())
    (folder / f"rank-{hvd.rank()}.json").write_text(json.dumps({"epochs": epochs, "weights": model.weight[0].tolist()}))
