import copy

import pytest

from compat_tests.oracle import randn

OPTIMIZERS = """SGD(p) SGD(p,0.05,0.9,0.5,0.1) SGD(p,0.05,0.9,nesterov=True,maximize=True) Adam(p)
    Adam(p,0.1,amsgrad=True,weight_decay=0.1) AdamW(p,0.1) Adamax(p,0.1)
    NAdam(p,0.1,weight_decay=0.1,decoupled_weight_decay=True) RAdam(p,0.1,weight_decay=0.1)
    Adagrad(p,0.1,0.1,0.1,0.5) Adadelta(p) RMSprop(p,momentum=0.5,centered=True) Rprop(p) ASGD(p,t0=2)
    Adafactor(p,weight_decay=0.1) LBFGS(p,0.1,2)""".split()
SCHEDULERS = """StepLR(o,3) MultiStepLR(o,[2,2,7]) ExponentialLR(o,0.9) ConstantLR(o) LinearLR(o)
    PolynomialLR(o,6,2.0) CosineAnnealingLR(o,4,0.01) CosineAnnealingWarmRestarts(o,2,2)
    LambdaLR(o,lambda(e):1/(e+1)) MultiplicativeLR(o,lambda(e):0.9) CyclicLR(o,0.01,0.1,2,3,'triangular2')
    OneCycleLR(o,0.1,14) OneCycleLR(o,0.1,14,anneal_strategy='linear',three_phase=True)
    SequentialLR(o,[LinearLR(o,0.1,total_iters=3),CosineAnnealingLR(o,9)],[3])
    ChainedScheduler([ConstantLR(o),StepLR(o,2)])""".split()


def train(optimizer, parameters, steps):
    def closure():
        optimizer.zero_grad()
        loss = sum(((p - 0.3) ** 2 + p.sin()).sum() for p in parameters)
        loss.backward()
        return loss

    return [optimizer.step(closure) for _ in range(steps)]


@pytest.mark.parametrize("call", OPTIMIZERS)
def test_steps_state_and_resuming(same_as_torch, call):
    def run(torch, *parameters):
        parameters = [parameter.requires_grad_() for parameter in parameters]
        first, second = (eval(call, {**vars(torch.optim), "p": parameters}) for _ in range(2))
        losses = train(first, parameters, 7)
        second.load_state_dict(copy.deepcopy(first.state_dict()))
        losses += train(second, parameters, 2)
        state = second.state_dict()
        return losses, parameters, state["param_groups"], repr(second), None if "LBFGS" in call else state["state"]

    same_as_torch(run, randn(3, 4), randn(5, seed=1))


def test_lbfgs_line_search(same_as_torch):
    def run(torch, x):
        optimizer = torch.optim.LBFGS([x.requires_grad_()], max_iter=8, history_size=3, line_search_fn="strong_wolfe")

        def closure():
            optimizer.zero_grad()
            loss = (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
            loss.backward()
            return loss

        return [optimizer.step(closure) for _ in range(4)], x, optimizer.state[x]["func_evals"]

    same_as_torch(run, randn(4, dtype="float64"))


def test_muon(same_as_torch):
    def run(torch, x):
        optimizer = torch.optim.Muon([x.requires_grad_()])
        return train(optimizer, [x], 3), x

    same_as_torch(run, randn(4, 3), atol=2e-4)  # its updates, of about 1e-3, are computed in bfloat16


@pytest.mark.parametrize("call", ["SGD(p,0.1)", "SGD(p,0.1,0.9)", "Adagrad(p,0.1,0.1)", "SparseAdam(p,0.1,eps=1e-2)"])
def test_sparse_gradients(same_as_torch, call):
    def run(torch):
        table = torch.nn.Embedding(9, 3, sparse=True)
        optimizer = eval(call, {**vars(torch.optim), "p": table.parameters()})
        for _ in range(6):
            optimizer.zero_grad()
            (table(torch.randint(9, (4,))) * table(torch.randint(9, (4,)))).sum().backward()
            optimizer.step()
        return table.weight

    same_as_torch(run)


def test_a_subclass_with_groups_and_hooks(same_as_torch):
    def run(torch, a, b):
        class Sign(torch.optim.Optimizer):
            def __init__(self, params):
                super().__init__(params, {"lr": 0.1})

            @torch.no_grad()
            def step(self, closure):
                with torch.enable_grad():
                    closure()
                for group in self.param_groups:
                    for p in group["params"]:
                        self.state[p]["last"] = p.grad.sign()
                        p.add_(self.state[p]["last"], alpha=-group["lr"])

        calls, optimizer = [], Sign([("a", a.requires_grad_())])
        optimizer.add_param_group({"params": [("b", b.requires_grad_())], "lr": 0.5, "tag": "head"})
        optimizer.register_step_post_hook(lambda *_: calls.append("step"))
        train(optimizer, [a, b], 2)
        optimizer.zero_grad(set_to_none=False)
        return a, b, a.grad, calls, optimizer.state_dict(), copy.deepcopy(optimizer).state_dict()

    same_as_torch(run, randn(2), randn(3))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("jump", [False, True])
@pytest.mark.parametrize("call", [*SCHEDULERS, "SWALR(o,0.02,4)"])
def test_scheduler(same_as_torch, call, jump):
    def run(torch):
        groups = [{"params": [torch.ones(1)]}, {"params": [torch.ones(1)], "lr": 0.5}]
        optimizer = torch.optim.Adam(groups, 0.1)
        names = {**vars(torch.optim.lr_scheduler), "SWALR": torch.optim.swa_utils.SWALR, "o": optimizer}
        scheduler, history = eval(call.replace("lambda(e)", "lambda e"), names), []
        for epoch in range(12):
            scheduler.step(*[epoch // 2 * 2] * (jump and "[" not in call))
            history.append([scheduler.get_last_lr(), optimizer.param_groups[0]["betas"]])
        return history, sorted(scheduler.state_dict().items()), sorted(optimizer.param_groups[0])

    same_as_torch(run, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "options",
    [{"patience": 1, "cooldown": 2}, {"mode": "max", "patience": 0, "min_lr": 0.002, "threshold_mode": "abs"}],
)
def test_plateau(same_as_torch, options):
    def run(torch):
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD([torch.ones(1)], 0.1), **options)
        return [scheduler.step(value) or scheduler.get_last_lr() for value in torch.rand(15)], scheduler.state_dict()

    same_as_torch(run)


@pytest.mark.parametrize("decay", [None, 0.9])
def test_weight_averaging(same_as_torch, decay):
    def run(torch, x):
        swa = torch.optim.swa_utils
        model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).to(x.device)
        averaged = swa.AveragedModel(model, multi_avg_fn=decay and swa.get_ema_multi_avg_fn(decay))
        for _ in range(4):
            model[0].reset_parameters()
            averaged.update_parameters(model)
        swa.update_bn([x, x * 2], averaged)
        return dict(averaged.state_dict())

    same_as_torch(run, randn(5, 3))
