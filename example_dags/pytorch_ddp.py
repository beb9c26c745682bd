"""Fits a line with PyTorch's DistributedDataParallel on CPUs, and hands the loss to the next task.

The pods need PyTorch. On a cluster, set the `image` parameter to an image that has it. In the sandbox,
install `torch` beside Airflow.
"""

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

with DAG(
    "pytorch_ddp", schedule=None, tags=["volcano"], doc_md=__doc__, params={"image": "python:3.11-slim"}
) as dag:

    @task.volcano(image="{{ params.image }}", framework="pytorch", replicas=2)
    def train(steps, rate):
        import torch
        import torch.distributed as dist
        from torch.nn.parallel import DistributedDataParallel

        torch.set_num_threads(1)
        dist.init_process_group("gloo")
        rank, ranks = dist.get_rank(), dist.get_world_size()

        # Each rank's data says nothing about the other ranks' weights, so only the gang can learn them all.
        torch.manual_seed(rank)
        inputs = torch.randn(256, ranks) * torch.eye(ranks)[rank]
        targets = inputs @ torch.arange(1.0, ranks + 1).unsqueeze(1)

        model = DistributedDataParallel(torch.nn.Linear(ranks, 1, bias=False))
        optimizer = torch.optim.SGD(model.parameters(), lr=rate)
        for step in range(steps):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            loss.backward()
            optimizer.step()
            if step % 20 == 0:
                print(f"rank {rank}, step {step}: loss {loss.item():.6f}")

        total = loss.detach()
        dist.all_reduce(total)
        dist.destroy_process_group()
        return {"loss": total.item() / ranks, "weights": model.module.weight[0].tolist()}

    @task
    def accept(result):
        if result["loss"] > 1e-4:
            raise ValueError(f"The model has not converged: {result}")
        print(f"Loss {result['loss']:.2g} with weights {result['weights']}.")
        return result["loss"]

    accept(train(steps=100, rate=0.1))
