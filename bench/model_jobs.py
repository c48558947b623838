"""A model server and a training job with random weights. Neither knows of gpukeeper.

Usage: model_jobs.py serve SEED, or model_jobs.py train SEED STEPS. Each imports what it needs,
prints a line, and reads one before it touches the GPU.
"""

import hashlib
import http.server
import json
import sys
from typing import Any

import torch
import transformers
from transformers import LlamaConfig, LlamaForCausalLM


def new_model(seed: int, layers: int, dtype: Any) -> Any:
    torch.manual_seed(seed)
    torch.set_default_dtype(dtype)
    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 16}
    config = LlamaConfig(num_hidden_layers=layers, attn_implementation="eager", **sizes)
    with torch.device("cuda"):
        return LlamaForCausalLM(config)


def digest(*tensors: Any) -> str:
    hashed = hashlib.sha256()
    for tensor in tensors:
        hashed.update(tensor.detach().float().cpu().numpy().tobytes())
    return hashed.hexdigest()


def serve(seed: int) -> None:
    """GET /N answers with a digest of the last logits for the Nth prompt."""
    model = new_model(seed, 24, torch.bfloat16).eval()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            generator = torch.Generator().manual_seed(int(self.path[1:]))
            prompt = torch.randint(32000, (4, 1024), generator=generator).cuda()
            with torch.inference_mode():
                answer = digest(model(prompt, use_cache=False).logits[:, -1])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer.encode())

        def log_message(self, *_: Any) -> None:
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        print(server.server_port, flush=True)
        server.serve_forever()


def train(seed: int, steps: int) -> None:
    """Prints a line after its first steps, and at the end a digest of its losses and weights."""
    torch.use_deterministic_algorithms(True)
    model = new_model(seed, 4, torch.float32).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    generator = torch.Generator().manual_seed(seed)
    losses = []
    for step in range(steps):
        batch = torch.randint(32000, (2, 512), generator=generator).cuda()
        loss = model(batch, labels=batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        if step == 2:
            print("warm", flush=True)
    print(json.dumps(digest(torch.tensor(losses), model.lm_head.weight)), flush=True)


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    print("imported", flush=True)
    sys.stdin.readline()
    if sys.argv[1] == "serve":
        serve(int(sys.argv[2]))
    else:
        train(int(sys.argv[2]), int(sys.argv[3]))
