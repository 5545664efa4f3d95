"""A model, and the things that training scripts do with one."""

import copy
import io

import pytest

import mvd

torch = pytest.importorskip("torch")
pytest.importorskip("mvd.torch")
torch.sparse.check_sparse_tensor_invariants.disable()
nn, optim = torch.nn, torch.optim

ROWS, COLS = 23, 6
OPTIMIZERS = {
    "sgd": lambda p: optim.SGD(p, 0.1),
    "momentum": lambda p: optim.SGD(p, 0.05, momentum=0.8, dampening=0.3),
    "nesterov": lambda p: optim.SGD(p, 0.02, momentum=0.5, nesterov=True, maximize=True),
    "adagrad": lambda p: optim.Adagrad(p, 0.1, lr_decay=0.1, initial_accumulator_value=0.2),
    "sparse_adam": lambda p: optim.SparseAdam(p, 0.05, (0.8, 0.9), eps=1e-3),
}


def both(script):
    """Expects the same tensors from both, and returns mvd's."""
    results = []
    for layers in (mvd.torch, nn):
        torch.manual_seed(0)
        results.append(script(layers))
    torch.testing.assert_close(*results, atol=2e-5, rtol=2e-5)
    return results[0]


def weights(model):
    return {name: values.clone() for name, values in model.state_dict().items()}


class Towers(nn.Module):
    def __init__(self, layers, sparse=True):
        super().__init__()
        self.users = layers.Embedding(ROWS, COLS, padding_idx=2, sparse=sparse)
        self.items = layers.EmbeddingBag(ROWS, COLS, mode="mean", padding_idx=-1, sparse=sparse)
        self.head = nn.Linear(COLS, 1)

    def forward(self):
        mixed = self.users(torch.randint(ROWS, (5,))) * self.items(torch.randint(ROWS, (5, 3)))
        return (self.head(mixed).tanh() - 0.5).square().mean()


def clip(model, most):
    """PyTorch's own takes no sparse gradient."""
    if isinstance(model.users, mvd.torch.Embedding):
        return nn.utils.clip_grad_norm_(model.parameters(), most)
    gradients = [p.grad for p in model.parameters() if p.grad is not None]
    norm = sum((g.to_dense().square().sum() for g in gradients), torch.zeros(())).sqrt()
    for gradient in gradients:
        gradient.mul_((most / (norm + 1e-6)).clamp(max=1))
    return norm


class Run:
    """Each method is a habit, and may return something to compare."""

    def __init__(self, layers, rule, sparse=True):
        self.layers, self.rule, self.model = layers, rule, Towers(layers, sparse)
        self.scaler = torch.amp.GradScaler("cpu", init_scale=64.0)
        self.new_optimizers()

    def new_optimizers(self):
        groups = [{"params": [bag.weight]} for bag in (self.model.users, self.model.items)]
        groups[1]["lr"] = 0.03
        self.optimizers = [
            OPTIMIZERS[self.rule](groups),
            optim.SGD(self.model.head.parameters(), 0.1),
        ]

    def backward(self):
        self.model().backward()

    def step_with_old_gradients(self):
        for optimizer in self.optimizers:
            optimizer.step()

    def train(self):
        self.backward()
        self.step_with_old_gradients()
        for optimizer in self.optimizers:
            optimizer.zero_grad()

    def train_by_closure(self):
        self.model.zero_grad()
        self.optimizers[0].step(self.backward)

    def train_scaled(self, factor=1.0):
        self.model.zero_grad()
        self.scaler.scale(self.model() * factor).backward()
        for optimizer in self.optimizers:
            if any(p.grad is not None for g in optimizer.param_groups for p in g["params"]):
                self.scaler.step(optimizer)
        self.scaler.update()
        self.model.zero_grad()
        return self.scaler.get_scale()

    def overflow(self):
        return self.train_scaled(torch.inf)

    def train_clipped(self):
        self.backward()
        norm = clip(self.model, 0.05)
        self.step_with_old_gradients()
        return norm

    def drop(self):
        self.model.zero_grad()

    def zero(self):
        self.model.zero_grad(set_to_none=False)

    def look(self):
        return [p.grad if p.grad is None else p.grad.to_dense() for p in self.model.parameters()]

    def freeze_or_thaw(self):
        self.model.zero_grad()
        self.model.users.requires_grad_(not self.model.users.weight.requires_grad)

    def decay_the_rate(self):
        for group in self.optimizers[0].param_groups:
            group["lr"] *= 0.9

    def init(self):
        nn.init.xavier_uniform_(self.model.items.weight)
        nn.init.trunc_normal_(self.model.users.weight.data[3:9])

    def edit(self):
        data = self.model.users.weight.data
        data[torch.tensor([1, -1])] = torch.rand(2, COLS)
        data[:, 1] *= 0.5
        data[4].zero_()
        self.model.items.weight.data = nn.functional.normalize(self.model.items.weight.data)

    def validate_with_other_weights(self):
        weight = self.model.items.weight
        backup, weight.data = weight.data, torch.rand(ROWS, COLS)
        loss = self.model().detach()
        weight.data = backup
        return loss

    def deep_copy(self):
        self.model.zero_grad()
        old = self.model
        self.model, self.optimizers = copy.deepcopy((old, self.optimizers))
        self.train()
        return weights(old)

    def save_whole(self):
        self.model.zero_grad()
        torch.save((self.model, self.optimizers), file := io.BytesIO())
        self.model, self.optimizers = torch.load(io.BytesIO(file.getvalue()), weights_only=False)

    def resume(self):
        torch.save(
            [each.state_dict() for each in (self.model, *self.optimizers)], file := io.BytesIO()
        )
        self.model = Towers(self.layers, self.model.users.sparse)
        self.new_optimizers()
        saved = torch.load(io.BytesIO(file.getvalue()))
        for each, state in zip((self.model, *self.optimizers), saved, strict=True):
            each.load_state_dict(state)

    def change_the_rule(self):
        self.rule = list(OPTIMIZERS)[torch.randint(len(OPTIMIZERS), ())]
        self.new_optimizers()
