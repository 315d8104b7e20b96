"""Small programs from many fields, for speed.py. Each leans on other ops than the common layers."""

import math
from collections.abc import Callable

from speed_cases import Kit, Step

WIDE: dict[str, Callable[[Kit], Step]] = {}


def case(build: Callable[[Kit], Step]) -> Callable[[Kit], Step]:
    WIDE[build.__name__.replace("_", " ")] = build
    return build


def inference(kit: Kit, model, *inputs) -> Step:
    model = kit.prepared(model).eval()
    return kit.torch.no_grad()(lambda: [model(*inputs).float()])


def encoder(kit: Kit, width: int, layers: int):
    layer = kit.nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True, norm_first=True)
    return kit.nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)


@case
def transformer_under_autocast(kit: Kit) -> Step:
    model, x = encoder(kit, 256, 2), kit.floats(8, 128, 256)

    def loss():
        with kit.torch.autocast(kit.device, kit.torch.bfloat16):
            return model(x).float().square().mean()

    return kit.training(model, loss, "AdamW", lr=1e-5)


@case
def convolutions_in_bfloat16(kit: Kit) -> Step:
    nn = kit.nn
    blocks = [
        (nn.Conv2d(a, b, 3, padding=1), nn.BatchNorm2d(b), nn.ReLU(), nn.MaxPool2d(2))
        for a, b in ((3, 64), (64, 128), (128, 256))
    ]
    model = nn.Sequential(*(layer for block in blocks for layer in block), nn.AdaptiveAvgPool2d(1))
    model, x = kit.prepared(model).eval().bfloat16(), kit.floats(8, 3, 64, 64).bfloat16()
    return kit.torch.no_grad()(lambda: [model(x).float().mean()])


@case
def decoding_with_a_cache(kit: Kit) -> Step:
    torch, F, width = kit.torch, kit.F, 256
    layers = [
        [kit.floats(n * width, m * width) / 16 / m for n, m in ((3, 1), (1, 1), (4, 1), (1, 2))] for _ in range(4)
    ]
    words = kit.floats(2000, width)

    @torch.no_grad()
    def step():
        token, caches, tokens = torch.zeros(2, dtype=torch.long, device=kit.device), [None] * 4, []
        for position in range(24):
            x = F.embedding(token, words) + math.sin(position)
            for i, (together, out, up, down) in enumerate(layers):
                q, *new = F.linear(F.rms_norm(x, (width,)), together).view(2, 3, 4, 1, 64).unbind(1)
                caches[i] = new if caches[i] is None else [torch.cat(pair, 2) for pair in zip(caches[i], new)]
                x = x + F.linear(F.scaled_dot_product_attention(q, *caches[i]).reshape(2, width), out)
                gate, values = F.linear(F.rms_norm(x, (width,)), up).chunk(2, -1)
                x = x + F.linear(F.silu(gate) * values, down)
            token = F.linear(x, words).softmax(-1).topk(5).indices[:, 1]
            tokens.append(token)
        return [torch.stack(tokens)]

    return step


@case
def mixture_of_experts(kit: Kit) -> Step:
    nn, x = kit.nn, kit.floats(1024, 128)
    experts = [nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128)) for _ in range(8)]
    model = nn.ModuleList([nn.Linear(128, 8), *experts])

    def loss():
        shares, chosen = model[0](x).softmax(-1).topk(2)
        total = kit.torch.zeros_like(x)
        for i, expert in enumerate(experts):
            rows, places = kit.torch.where(chosen == i)
            total = total.index_add(0, rows, expert(x[rows]) * shares[rows, places, None])
        return total.square().mean()

    return kit.training(model, loss, "Adam")


@case
def speech_with_ctc(kit: Kit) -> Step:
    torch, nn = kit.torch, kit.nn
    model = nn.ModuleList([nn.Conv1d(129, 128, 5, 2, 2), nn.LSTM(128, 96, bidirectional=True), nn.Linear(192, 30)])
    sound, labels, window = kit.floats(8, 16_000), kit.labels(29, 8, 20) + 1, torch.hann_window(256, device=kit.device)

    def loss():
        power = torch.stft(sound, 256, 128, window=window, return_complex=True).abs().square().add(1).log()
        scores = model[2](model[1](model[0](power).relu().permute(2, 0, 1))[0]).log_softmax(2)
        return kit.F.ctc_loss(scores, labels, [len(scores)] * 8, [20] * 8)

    return kit.training(model, loss, "NAdam", lr=1e-4)


@case
def dilated_audio_model(kit: Kit) -> Step:
    layers = kit.nn.ModuleList(kit.nn.Conv1d(32, 64, 2, dilation=2**i) for i in range(6))
    sound = kit.floats(2, 32, 4000)

    def loss():
        x = sound
        for i, layer in enumerate(layers):
            values, gates = layer(kit.F.pad(x, (2**i, 0))).chunk(2, 1)
            x = x + values.tanh() * gates.sigmoid()
        return kit.F.l1_loss(x, sound)

    return kit.training(layers, loss, "Adamax")


@case
def image_generator(kit: Kit) -> Step:
    nn = kit.nn
    blocks = [
        (nn.ConvTranspose2d(2 * n, n, 4, 2, 1), nn.InstanceNorm2d(n, affine=True), nn.LeakyReLU(0.2))
        for n in (128, 64, 32)
    ]
    model = nn.Sequential(
        *(layer for block in blocks for layer in block), nn.Conv2d(32, 12, 3, padding=1), nn.PixelShuffle(2)
    )
    x, wanted = kit.floats(8, 256, 4, 4), kit.floats(8, 3, 64, 64).sigmoid()
    return kit.training(model, lambda: kit.F.binary_cross_entropy_with_logits(model(x), wanted), "RMSprop", lr=1e-5)


@case
def volume_segmentation(kit: Kit) -> Step:
    nn = kit.nn
    model = nn.Sequential(
        *(nn.Conv3d(1, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.PReLU(), nn.MaxPool3d(2)),
        *(
            nn.Conv3d(16, 32, 3, padding=1),
            nn.ELU(),
            nn.Upsample(scale_factor=2, mode="trilinear"),
            nn.Conv3d(32, 4, 1),
        ),
    )
    x, labels = kit.floats(2, 1, 32, 32, 32), kit.labels(4, 2, 32, 32, 32)
    weights = kit.floats(4).exp()
    return kit.training(
        model, lambda: kit.F.cross_entropy(model(x), labels, weights, label_smoothing=0.1), "SGD", lr=0.01
    )


@case
def image_warping(kit: Kit) -> Step:
    F, model = kit.F, kit.nn.Conv2d(16, 2, 3, padding=1)
    first, second = kit.floats(4, 8, 64, 64), kit.floats(4, 8, 64, 64)
    still = F.affine_grid(kit.torch.eye(2, 3, device=kit.device).expand(4, 2, 3), first.shape, align_corners=False)

    def loss():
        flow = model(kit.torch.cat([first, second], 1)) / 20
        warped = F.grid_sample(first, still + flow.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)
        return F.huber_loss(warped, second) + flow.diff(dim=2).abs().mean()

    return kit.training(model, loss, "Adam")


@case
def boxes_and_their_overlaps(kit: Kit) -> Step:
    torch, corners, scores = kit.torch, kit.floats(600, 2) * 20, kit.floats(600)
    boxes = torch.cat([corners, corners + kit.floats(600, 2).abs() * 10 + 1], 1)

    def step():
        ranked = boxes[scores.argsort(descending=True)]
        areas = (ranked[:, 2:] - ranked[:, :2]).prod(1)
        sides = torch.min(ranked[:, None, 2:], ranked[:, 2:]) - torch.max(ranked[:, None, :2], ranked[:, :2])
        shared = sides.clamp(min=0).prod(2)
        clashes = shared / (areas[:, None] + areas - shared) > 0.3
        alive = torch.ones(600, dtype=torch.bool, device=kit.device)
        for i in range(600):
            if alive[i]:
                alive[i + 1 :] &= ~clashes[i, i + 1 :]
        return [ranked[alive]]

    return step


@case
def point_cloud_neighbours(kit: Kit) -> Step:
    nn, points = kit.nn, kit.floats(4, 512, 3)
    model = nn.Sequential(nn.Linear(6, 64), nn.LayerNorm(64), nn.Mish(), nn.Linear(64, 64))

    def loss():
        near = kit.torch.cdist(points, points).topk(12, largest=False).indices
        others = points[kit.torch.arange(4, device=kit.device)[:, None, None], near]
        edges = kit.torch.cat([others - points[:, :, None], others], -1)
        return model(edges).max(2).values.std(1).mean()

    return kit.training(model, loss, "Adagrad")


@case
def radiance_field(kit: Kit) -> Step:
    torch, nn = kit.torch, kit.nn
    model = nn.Sequential(nn.Linear(36, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4))
    rays, depths, colours = kit.floats(256, 1, 3), kit.floats(256, 48).abs(), kit.floats(256, 3)

    def loss():
        along = depths.sort(1).values
        angles = ((rays * along[..., None])[..., None] * 2.0 ** torch.arange(6, device=kit.device)).flatten(2)
        out = model(torch.cat([angles.sin(), angles.cos()], -1))
        opaque = 1 - torch.exp(-kit.F.softplus(out[..., 3]) * along.diff(dim=1, append=along[:, -1:] + 1))
        weights = opaque * kit.F.pad((1 - opaque + 1e-6).cumprod(1)[:, :-1], (1, 0), value=1)
        return kit.F.mse_loss((weights[..., None] * out[..., :3].sigmoid()).sum(1), colours)

    return kit.training(model, loss, "RAdam")


@case
def graph_attention(kit: Kit) -> Step:
    torch, nodes = kit.torch, 5000
    x, (source, target) = kit.floats(nodes, 64), kit.labels(nodes, 2, 40_000)
    model = kit.nn.ModuleList([kit.nn.Linear(64, 64), kit.nn.Linear(16, 1)])

    def loss():
        heads = model[0](x).view(nodes, 4, 16)
        score = model[1](heads).squeeze(2)
        weights = kit.F.leaky_relu(score[source] + score[target]).exp()
        totals = torch.zeros_like(score).scatter_add(0, target[:, None].expand(-1, 4), weights)
        messages = heads.index_select(0, source) * (weights / totals[target])[..., None]
        return torch.zeros_like(heads).index_add(0, target, messages).square().mean()

    return kit.training(model, loss, "Adam")


@case
def sparse_graph_convolution(kit: Kit) -> Step:
    nodes, model = 5000, kit.nn.ModuleList([kit.nn.Linear(64, 64), kit.nn.Linear(64, 10)])
    links = kit.torch.sparse_coo_tensor(kit.labels(nodes, 2, 50_000), kit.floats(50_000) / 3, (nodes, nodes)).coalesce()
    x, labels, spread = kit.floats(nodes, 64), kit.labels(10, nodes), kit.torch.sparse.mm

    def loss():
        return kit.F.cross_entropy(spread(links, model[1](spread(links, model[0](x)).relu())), labels)

    return kit.training(model, loss, "Adam")


@case
def recommender_with_sparse_tables(kit: Kit) -> Step:
    tables = kit.nn.ModuleList(kit.nn.Embedding(50_000, 32, sparse=True) for _ in range(2))
    users, liked, other = kit.labels(50_000, 3, 4096)

    def loss():
        return -kit.F.logsigmoid((tables[0](users) * (tables[1](liked) - tables[1](other))).sum(1)).mean()

    return kit.training(tables, loss, "SparseAdam")


@case
def gaussian_process(kit: Kit) -> Step:
    torch, x, y = kit.torch, kit.floats(300, 4, dtype="float64"), kit.floats(300, dtype="float64")
    model = kit.nn.LayerNorm(4).double()  # for its two vectors

    def loss():
        scaled = x * model.weight
        covariance = (-torch.cdist(scaled, scaled).square() / 2).exp() + model.bias[0].exp() * torch.eye(
            300, device=kit.device
        )
        factor = torch.linalg.cholesky(covariance)
        return y @ torch.cholesky_solve(y[:, None], factor)[:, 0] / 2 + factor.diagonal().log().sum()

    return kit.training(model, loss, "Adam")


@case
def kalman_filter(kit: Kit) -> Step:
    torch, readings, sensor = kit.torch, kit.floats(40, 16, 2, 1), kit.floats(2, 4)
    model, ones = kit.nn.Linear(4, 4, bias=False), torch.eye(4, device=kit.device)

    def loss():
        move, total = model.weight / 2, 0
        state, spread = readings.new_zeros(16, 4, 1), ones.expand(16, 4, 4)
        for reading in readings:
            state, spread = move @ state, move @ spread @ move.T + ones
            surprise, doubt = reading - sensor @ state, sensor @ spread @ sensor.T + ones[:2, :2]
            gain = torch.linalg.solve(doubt, sensor @ spread).mT
            state, spread = state + gain @ surprise, (ones - gain @ sensor) @ spread
            total = total + (surprise.mT @ torch.linalg.inv(doubt) @ surprise).sum() + torch.logdet(doubt).sum()
        return total

    return kit.training(model, loss, "Adadelta")


@case
def spectral_operator(kit: Kit) -> Step:
    torch, x = kit.torch, kit.floats(4, 16, 64, 64)
    model = kit.nn.ParameterList(torch.zeros(16, 16, 12, 12, 2) for _ in range(2))

    def loss():
        field = x
        for parts in model:
            low = torch.einsum("bixy,ioxy->boxy", torch.fft.rfft2(field)[..., :12, :12], torch.view_as_complex(parts))
            field = kit.F.gelu(field + torch.fft.irfft2(low, (64, 64)))
        return field.square().mean()

    return kit.training(model, loss, "Adam")


@case
def molecular_forces(kit: Kit) -> Step:
    torch, nn = kit.torch, kit.nn
    model = nn.Sequential(nn.Linear(16, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 1))
    atoms, forces = kit.floats(80, 3).requires_grad_(), kit.floats(80, 3)
    first, second = torch.triu_indices(80, 80, 1, device=kit.device)

    def loss():
        distances = (atoms[first] - atoms[second]).norm(dim=1, keepdim=True)
        energy = model(torch.exp(-((distances - torch.linspace(0, 4, 16, device=kit.device)) ** 2))).sum()
        return kit.F.mse_loss(torch.autograd.grad(energy, atoms, create_graph=True)[0], forces)

    return kit.training(model, loss, "Adam", lr=1e-5)


@case
def fluid_on_a_grid(kit: Kit) -> Step:
    start = kit.floats(2, 192, 192, dtype="float64") / 10

    def step():
        u = start.clone()
        for _ in range(10):
            around = u.roll(1, 1) + u.roll(-1, 1) + u.roll(1, 2) + u.roll(-1, 2)
            u[:, 1:-1, 1:-1] += 0.1 * (around - 4 * u)[:, 1:-1, 1:-1] - 0.05 * u[0, 1:-1, 1:-1] * (
                u[:, 2:, 1:-1] - u[:, :-2, 1:-1]
            )
        return [u]

    return step


@case
def variational_autoencoder(kit: Kit) -> Step:
    nn, laws, x = kit.nn, kit.torch.distributions, (kit.floats(128, 400) > 0).float()
    model = nn.ModuleList(
        nn.Sequential(nn.Linear(a, 128), nn.Tanh(), nn.Linear(128, b)) for a, b in ((400, 32), (16, 400))
    )

    def loss():
        centre, spread = model[0](x).chunk(2, 1)
        code = laws.Normal(centre, kit.F.softplus(spread))
        fit = laws.Bernoulli(logits=model[1](code.rsample())).log_prob(x).sum(1)
        return (laws.kl_divergence(code, laws.Normal(0.0, 1.0)).sum(1) - fit).mean()

    return kit.training(model, loss, "Adam")


@case
def policy_gradient(kit: Kit) -> Step:
    torch, nn = kit.torch, kit.nn
    model, start = nn.Sequential(nn.Linear(6, 64), nn.Tanh(), nn.Linear(64, 6)), kit.floats(4, 6)
    optimizer = torch.optim.Adam(kit.prepared(model).parameters())

    def step():
        state, chances, rewards = start, [], []
        for _ in range(40):
            law = torch.distributions.Normal(model(state), 0.5)
            action = law.sample()
            state = (state + 0.1 * action).clamp(-2, 2)
            chances.append(law.log_prob(action).sum(1))
            rewards.append(-state.square().mean().item())
        returns = torch.tensor(rewards, device=kit.device).flip(0).cumsum(0).flip(0)
        loss = -(torch.stack(chances) * returns[:, None]).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        return [loss]

    return step


@case
def tagger_with_a_crf(kit: Kit) -> Step:
    model = kit.nn.ModuleList(
        [kit.nn.Embedding(5000, 64), kit.nn.GRU(64, 64), kit.nn.Linear(64, 12), kit.nn.Linear(12, 12)]
    )
    words, tags = kit.labels(5000, 40, 16), kit.labels(12, 40, 16)

    def loss():
        scores, moves = model[2](model[1](model[0](words))[0]), model[3].weight
        reached = scores[0]
        for emitted in scores[1:]:
            reached = (reached[:, :, None] + moves).logsumexp(1) + emitted
        right = scores.gather(2, tags[..., None]).sum() + moves[tags[:-1], tags[1:]].sum()
        return reached.logsumexp(1).sum() - right

    return kit.training(model, loss, "ASGD")


@case
def clustering(kit: Kit) -> Step:
    torch, points = kit.torch, kit.floats(10_000, 16)

    def step():
        centres = points[:32]
        for _ in range(3):
            nearest = torch.cdist(points, centres).argmin(1)
            centres = torch.zeros_like(centres).index_add_(0, nearest, points) / nearest.bincount(minlength=32)[:, None]
        return [centres, nearest.unique(return_counts=True)[1], points.quantile(0.9, 0), points[:, 0].histc(20)]

    return step


@case
def tensor_contractions(kit: Kit) -> Step:
    model = kit.nn.ParameterList(kit.torch.zeros(12, 2, 12) for _ in range(30))
    pixels = kit.floats(64, 30, 2)

    def loss():
        state = pixels.new_ones(64, 12)
        for i, core in enumerate(model):
            state = kit.F.normalize(kit.torch.einsum("bl,lpr,bp->br", state, core, pixels[:, i]))
        return state[:, 0].square().mean()

    return kit.training(model, loss, "SGD", lr=1e-4)


@case
def channels_last_inference(kit: Kit) -> Step:
    nn, layers = kit.nn, []
    for a, b in ((3, 32), (32, 64), (64, 128)):
        layers += [nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.Hardswish(), nn.Conv2d(b, b, 5, 1, 2, groups=b)]
        layers += [nn.Conv2d(b, b, 1), nn.ReLU6(), nn.AvgPool2d(3, 1, 1)]
    last = kit.torch.channels_last
    x = kit.floats(4, 3, 128, 128).contiguous(memory_format=last)
    return inference(kit, nn.Sequential(*layers).to(memory_format=last), x)
