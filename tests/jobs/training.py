"""A deterministic PyTorch loop that captures a CUDA graph in every round."""

import torch

torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(512, 1024), torch.nn.GELU(), torch.nn.Linear(1024, 512))
model.cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
inputs, targets = torch.randn(2, 256, 512, device="cuda")
side = torch.cuda.Stream()


def step():
    optimizer.zero_grad(set_to_none=True)
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    loss.backward()
    optimizer.step()
    return loss.detach()


def train(rounds):
    """Returns the last loss, bit for bit."""
    for _ in range(rounds):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            step()
            torch.empty(2**26, device="cuda")  # Leaves something to reclaim.
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=side):
            for _ in range(4):
                loss = step()
        for _ in range(3):
            graph.replay()
        last = loss.item().hex()
        # No gradient may outlive the graph whose memory it is in.
        optimizer.zero_grad(set_to_none=True)
        del loss
    return last
